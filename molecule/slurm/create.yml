---
- name: Build and boot the hosts
  hosts: localhost
  gather_facts: false
  vars:
    project: "{{ playbook_dir | dirname | dirname }}"
    wheel_inputs: [Makefile, roles/kluster_runtime/files/requirements.txt]
    wheel_digest: "{{ query('ansible.builtin.file', *(wheel_inputs | map('regex_replace', '^', project ~ '/'))) | hash('sha1') }}"
    debian: "{{ wanted_debian | default(lookup('ansible.builtin.env', 'KLUSTER_TEST_DEBIAN'), true) }}"
    python: "{{ {'trixie': '3.13'}[debian] | default('') }}"
    wheelhouse: "{{ project }}/.cache/wheelhouse{{ python }}-{{ wheel_digest[:12] }}"
  tasks:
    - name: Build the image
      ansible.builtin.command:
        argv: ["{{ project }}/tests/testbed/host_image.sh", "{{ project }}/.cache"]
      environment:
        KLUSTER_TEST_DEBIAN: "{{ debian }}"
      register: image
      changed_when: true

    # With an older Dask too, for a site that changes its release.
    - name: Fill the wheelhouse
      ansible.builtin.shell:
        cmd: >-
          part=.cache/wheels.$$ && make wheelhouse WHEELHOUSE=$part FOR_PYTHON={{ python }}
          PACKAGES='dask==2025.12.0 distributed==2025.12.0' && mv --no-target-directory $part {{ wheelhouse | quote }}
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
