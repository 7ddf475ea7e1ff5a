---
- name: See that the environments are {{ __kluster_environment_step }}
  kluster_environments:
    dir: "{{ kluster_environment_dir }}"
    names: "{{ __kluster_environment_names }}"
    state: "{{ __kluster_environment_step }}"
    only: "{{ kluster_environment_exclusive }}"
  delegate_to: "{{ kluster_environment_built_on if __kluster_environment_step == 'described' else inventory_hostname }}"
  register: __kluster_environment_found

- name: Put each in the layer of config
  ansible.builtin.set_fact:
    kluster_environment_settings:
      defaults: "{{ __kluster_environment_choices }}"
      environments: >-
        {{ (kluster_environment_settings.environments if __kluster_environment_index else {})
           | combine({__kluster_environment_given.name: __kluster_environment_offer}) }}
    __kluster_environment_spare: "{{ __kluster_environment_found.spare }}"
  loop: "{{ kluster_environment_environments }}"
  loop_control:
    loop_var: __kluster_environment_given
    index_var: __kluster_environment_index
    label: "{{ __kluster_environment_given.name }}"
