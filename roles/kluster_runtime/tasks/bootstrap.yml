---
# EL8 comes with Python 3.6, on which no module of Ansible runs.
- name: Give Ansible a Python, where dnf can install one
  ansible.builtin.raw: sh -c {{ __kluster_runtime_script | quote }}
  vars:
    __kluster_runtime_script: >-
      command -v dnf >/dev/null || exit 0;
      for python in python3 python3.13 python3.12 python3.11 python3.10 python3.9; do
      $python -c "import sys; sys.exit(sys.version_info < (3, 9))" 2>/dev/null && exit 0; done;
      dnf install -y python3.12 && echo kluster-installed
  register: __kluster_runtime_bootstrap
  changed_when: "'kluster-installed' in __kluster_runtime_bootstrap.stdout"
  when: ansible_facts.os_family is not defined and ansible_python_interpreter is not defined

- name: Learn the host's system and account
  ansible.builtin.setup:
    gather_subset: [min]
  when: ansible_facts.os_family is not defined
