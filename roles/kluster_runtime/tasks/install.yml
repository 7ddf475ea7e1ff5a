---
- name: Create the runtime's folder
  ansible.builtin.file:
    path: "{{ kluster_runtime_dir }}"
    state: directory
    mode: "0755"

- name: Send Kluster's source
  ansible.builtin.import_tasks: source.yml
  vars:
    kluster_runtime_source_archive: "{{ kluster_runtime_dir }}/source.tar"

- name: Name this release, so that services restart when it changes
  ansible.builtin.set_fact:
    kluster_runtime_release: >-
      {{ [kluster_runtime_source_digest, kluster_runtime_dask_pins, kluster_runtime_packages]
         | to_json | hash('sha1') }}

- name: Look for this release
  ansible.builtin.stat:
    path: "{{ kluster_runtime_dir }}/venv/release"
    checksum_algorithm: sha1
  register: __kluster_runtime_installed

- name: Install this release
  when: __kluster_runtime_installed.stat.checksum | default('') != kluster_runtime_release | hash('sha1')
  block:
    - name: Create the virtual environment
      ansible.builtin.shell:
        cmd: umask 022 && {{ [kluster_runtime_python, '-m', 'venv', kluster_runtime_dir ~ '/venv'] | map('quote') | join(' ') }}
        creates: "{{ kluster_runtime_dir }}/venv/bin/pip"

    - name: Install Kluster and its dependencies
      ansible.builtin.shell:
        cmd: umask 022 && {{ __kluster_runtime_pip | map('quote') | join(' ') }}
      vars:
        __kluster_runtime_pip: >-
          {{ [kluster_runtime_dir ~ '/venv/bin/python', '-m', 'pip', 'install', '--quiet']
             + kluster_runtime_pip_options + [kluster_runtime_dir ~ '/source.tar']
             + kluster_runtime_dask_pins + kluster_runtime_packages }}
      changed_when: true

    - name: Record that it is complete
      ansible.builtin.copy:
        content: "{{ kluster_runtime_release }}"
        dest: "{{ kluster_runtime_dir }}/venv/release"
        mode: "0644"
      register: __kluster_runtime_recorded

- name: Say whether the command can be run, which it may not in check mode
  ansible.builtin.set_fact:
    kluster_runtime_ready: "{{ not (ansible_check_mode and __kluster_runtime_recorded is changed) }}"
