---
- name: Create the virtual environment
  ansible.builtin.shell:
    cmd: umask 022 && {{ [kluster_environment_python, '-m', 'venv', __kluster_environment_path] | map('quote') | join(' ') }}
    creates: "{{ __kluster_environment_path }}/bin/pip"
  register: __kluster_environment_created

- name: Install Dask and the site's packages
  ansible.builtin.shell:
    cmd: umask 022 && {{ __kluster_environment_pip | map('quote') | join(' ') }}
  vars:
    __kluster_environment_pip: >-
      {{ [__kluster_environment_path ~ '/bin/python', '-m', 'pip', 'install']
         + (['--dry-run'] if ansible_check_mode else [])
         + kluster_runtime_pip_options + __kluster_environment_requirements }}
  register: __kluster_environment_installed
  changed_when: __kluster_environment_installed.stdout is search('Successfully installed|Would install')
  check_mode: false
  when: not (ansible_check_mode and __kluster_environment_created is changed)
