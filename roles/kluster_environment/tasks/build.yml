---
- name: Look for the environment {{ __kluster_environment_entry.name }}
  ansible.builtin.command:
    argv: "{{ [item] + __kluster_environment_probe }}"
  loop: ["{{ __kluster_environment_path }}/bin/python", "{{ __kluster_environment_entry.python }}"]
  register: __kluster_environment_found
  changed_when: false
  failed_when: false
  check_mode: false

# Jobs may be running in it, so it is not replaced.
- name: Refuse a change that pip cannot make in place
  ansible.builtin.assert:
    that:
      - __kluster_environment_has.origin == __kluster_environment_base.origin
      - not __kluster_environment_cupy or __kluster_environment_has.cupy is subset(__kluster_environment_cupy)
    fail_msg: >-
      {{ __kluster_environment_path }} has {{ ([__kluster_environment_has.origin] + __kluster_environment_has.cupy) | join(' with ') }},
      and cannot be changed to {{ ([__kluster_environment_base.origin] + __kluster_environment_cupy) | join(' with ') }}.
      Give the new one another name, or remove that folder when no job runs in it.
    quiet: true
  vars:
    __kluster_environment_has: "{{ __kluster_environment_found.results[0].stdout | from_json }}"
    __kluster_environment_base: "{{ __kluster_environment_found.results[1].stdout | from_json }}"
    __kluster_environment_cupy: >-
      {{ (__kluster_environment_entry.gpu_packages + __kluster_environment_entry.packages) | map('lower') | map('replace', '_', '-')
         | map('regex_search', '^cupy-(cuda|rocm)[a-z0-9-]*') | select }}
  when: __kluster_environment_found.results | map(attribute='rc') == [0, 0]

- name: Create the virtual environment
  ansible.builtin.shell:
    cmd: umask 022 && {{ [__kluster_environment_entry.python, '-m', 'venv', __kluster_environment_path] | map('quote') | join(' ') }}
    creates: "{{ __kluster_environment_path }}/bin/pip"
  register: __kluster_environment_created

# Users cannot write bytecode there later.
- name: Install Dask and the site's packages
  ansible.builtin.shell:
    cmd: umask 022 && {{ __kluster_environment_pip | map('quote') | join(' ') }}
  vars:
    kluster_runtime_entry: "{{ __kluster_environment_entry }}"
    __kluster_environment_pip: >-
      {{ [__kluster_environment_path ~ '/bin/python', '-m', 'pip', 'install', '--compile']
         + (['--dry-run'] if ansible_check_mode else [])
         + kluster_runtime_pip_options + kluster_runtime_entry_requirements }}
  register: __kluster_environment_installed
  changed_when: __kluster_environment_installed.stdout is search('Successfully installed|Would install')
  check_mode: false
  when: not (ansible_check_mode and __kluster_environment_created is changed)
