---
- name: Refuse settings that do not fit together
  kluster_check:
    spelling: true
    require:
      - that: "{{ __kluster_environment_odd_names | length == 0 }}"
        otherwise: >-
          The name {{ __kluster_environment_odd_names | join(', ') }}, in kluster_environment_name or
          kluster_environment_environments, must be text of letters, digits and _ . - such as "cpu".
      - that: "{{ __kluster_environment_names | unique(case_sensitive=true) == __kluster_environment_names }}"
        otherwise: Two of kluster_environment_environments have one name. Rename one of {{ __kluster_environment_names | join(', ') }}.
      - that: "{{ [kluster_environment_default, kluster_environment_scheduler] is subset(__kluster_environment_names + ['']) }}"
        otherwise: >-
          kluster_environment_default and kluster_environment_scheduler must each be one of
          {{ __kluster_environment_names | join(', ') }}, or empty.
      - that: "{{ __kluster_environment_clashes | length == 0 }}"
        otherwise: >-
          {{ __kluster_environment_clashes | join(', ') }} is the name of both an environment and an image, so specs could not
          tell them apart. Rename one in kluster_environment_environments or kluster_image_images.
  vars:
    __kluster_environment_odd_names: >-
      {{ __kluster_environment_names | difference(__kluster_environment_names | select('string') | select('match', '\w[\w.-]{0,62}\Z')) }}
    __kluster_environment_clashes: "{{ __kluster_environment_names | intersect(kluster_image_settings.environments | default({}) | list) }}"

- name: Refuse values that YAML has read as something else
  kluster_check:
    require:
      - that: "{{ kluster_runtime_entry_mistyped | length == 0 }}"
        otherwise: >-
          The environment {{ kluster_runtime_entry.name }} has the wrong type of {{ kluster_runtime_entry_mistyped | join(' and ') }}.
          Write packages and lines as lists, as in [numpy, scipy], and versions in quotes.
  vars:
    kluster_runtime_entry: "{{ __kluster_environment_entry }}"
  loop: "{{ kluster_environment_environments }}"
  loop_control:
    loop_var: __kluster_environment_given
    label: "{{ __kluster_environment_given.name }}"
