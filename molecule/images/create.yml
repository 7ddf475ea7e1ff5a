---
- name: Provide a base image and wheels
  hosts: all
  gather_facts: false
  vars:
    project: "{{ playbook_dir | dirname | dirname }}"
  tasks:
    - name: Make the site's folder
      ansible.builtin.file:
        path: "{{ site }}"
        state: directory
        mode: "0755"

    # podman refuses a runroot of more than 50 characters.
    - name: Give podman a store there
      ansible.builtin.copy:
        content: |
          [storage]
          driver = "overlay"
          graphroot = "{{ site }}/storage"
          runroot = "/run/kluster-{{ (site | hash('sha1'))[:12] }}"
          [storage.options.overlay]
          skip_mount_home = "true"
        dest: "{{ site }}/storage.conf"
        mode: "0644"

    - name: Build the base
      ansible.builtin.command:
        argv: ["{{ project }}/tests/testbed/host_image.sh", "{{ project }}/.cache"]
      register: image
      changed_when: true

    - name: Name it
      ansible.builtin.command:
        argv: [podman, tag, "{{ image.stdout }}", "{{ kluster_image_base }}"]
      changed_when: true

    - name: Fill the wheelhouse
      ansible.builtin.command:
        argv: [make, wheelhouse, "WHEELHOUSE={{ kluster_runtime_wheelhouse }}", PACKAGES=cupy-cuda12x cupy-rocm-7-0]
        chdir: "{{ project }}"
      changed_when: true
