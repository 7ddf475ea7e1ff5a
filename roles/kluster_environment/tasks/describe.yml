---
# One that is not built yet, as in check mode, is offered without them.
- name: Ask each environment for its versions
  ansible.builtin.command:
    argv: "{{ [__kluster_environment_path ~ '/bin/python'] + __kluster_environment_probe }}"
  delegate_to: "{{ kluster_environment_built_on }}"
  loop: "{{ kluster_environment_environments }}"
  loop_control:
    loop_var: __kluster_environment_given
    label: "{{ __kluster_environment_given.name }}"
  register: __kluster_environment_described
  changed_when: false
  failed_when: false
  check_mode: false

- name: Start with the defaults, and no environment
  ansible.builtin.set_fact:
    kluster_environment_settings:
      defaults: "{{ __kluster_environment_choices }}"

- name: Add each environment
  ansible.builtin.set_fact:
    kluster_environment_settings: >-
      {{ kluster_environment_settings
         | combine({'environments': {__kluster_environment_entry.name: __kluster_environment_offer} }, recursive=true) }}
  vars:
    __kluster_environment_answer: "{{ __kluster_environment_described.results[__kluster_environment_index] }}"
    __kluster_environment_lines: "{{ __kluster_environment_entry.setup + __kluster_environment_setup[__kluster_environment_flavour] | default([]) }}"
    __kluster_environment_offer: >-
      {{ {'python': __kluster_environment_path ~ '/bin/python'}
         | combine((__kluster_environment_answer.stdout | from_json).versions if __kluster_environment_answer.rc == 0 else {},
                   __kluster_environment_entry | dict2items | selectattr('key', 'in', ['gpu_vendor', 'env']) | items2dict,
                   {'setup': __kluster_environment_lines} if __kluster_environment_lines else {}) }}
  loop: "{{ kluster_environment_environments }}"
  loop_control:
    loop_var: __kluster_environment_given
    index_var: __kluster_environment_index
    label: "{{ __kluster_environment_given.name }}"
