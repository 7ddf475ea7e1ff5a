---
- name: Build and boot the hosts
  hosts: localhost
  gather_facts: false
  vars:
    project: "{{ playbook_dir | dirname | dirname }}"
    wheel_inputs: [Makefile, roles/kluster_runtime/files/requirements.txt]
    wheel_digest: "{{ query('ansible.builtin.file', *(wheel_inputs | map('regex_replace', '^', project ~ '/'))) | hash('sha1') }}"
    wheelhouse: "{{ project }}/.cache/wheelhouse-{{ wheel_digest[:12] }}"
  tasks:
    - name: Build the image
      ansible.builtin.command:
        argv: ["{{ project }}/tests/testbed/host_image.sh", "{{ project }}/.cache"]
      register: image
      changed_when: true

    - name: Fill the wheelhouse
      ansible.builtin.shell:
        cmd: make wheelhouse WHEELHOUSE=.cache/wheels.part && mv .cache/wheels.part {{ wheelhouse | quote }}
        chdir: "{{ project }}"
        creates: "{{ wheelhouse }}"

    - name: Boot the hosts
      ansible.builtin.command:
        argv: ["{{ project }}/tests/testbed/hosts.sh", up, "{{ molecule_ephemeral_directory }}/hosts", "{{ image.stdout }}"]
      changed_when: true

    - name: Hand them the wheelhouse
      ansible.builtin.command:
        argv: [cp, --recursive, "{{ wheelhouse }}", "{{ molecule_ephemeral_directory }}/hosts/shared/wheelhouse"]
      changed_when: true
