---
- name: Refuse settings that do not fit together
  kluster_check:
    spelling: true
    require:
      - that: "{{ __kluster_image_names | unique | length == __kluster_image_names | length }}"
        otherwise: Two of kluster_image_images have one name. Rename one of {{ __kluster_image_names | join(', ') }}.
      - that: "{{ [kluster_image_default, kluster_image_scheduler] is subset(__kluster_image_for_jobs + ['']) }}"
        otherwise: kluster_image_default and kluster_image_scheduler must each be one of {{ __kluster_image_for_jobs | join(', ') }}, or empty.
      - that: "{{ kluster_image_sif_dir is match('/') or (not kluster_image_sif_dir and kluster_image_offer != 'sif') }}"
        otherwise: kluster_image_sif_dir must be a full path, such as /shared/apps/kluster.
      - that: "{{ [kluster_image_dir, kluster_runtime_wheelhouse or '/'] | reject('match', '/[^:]*$') | length == 0 }}"
        otherwise: kluster_image_dir and kluster_runtime_wheelhouse must be full paths with no colon, since podman mounts them.
      - that: "{{ kluster_image_registry is match('([\\w-]+[.:][\\w.:-]+|localhost)(/[a-z0-9._-]*)*$|$') }}"
        otherwise: kluster_image_registry must be a host and a path, with no scheme, such as registry.example.org/dask.

- name: Refuse names that a registry would
  ansible.builtin.assert:
    that: item is string and item is match('[a-z0-9]+([._-][a-z0-9]+)*\Z')
    fail_msg: The image name {{ item }} must be text of small letters and digits, joined by _ . or -, such as "cuda-13".
    quiet: true
  loop: "{{ __kluster_image_names }}"

- name: Refuse values that YAML has read as something else
  ansible.builtin.assert:
    that: kluster_runtime_entry_mistyped | length == 0
    fail_msg: >-
      The image {{ __kluster_image_entry.name }} has the wrong type of {{ kluster_runtime_entry_mistyped | join(' and ') }}.
      Write packages and lines as lists, as in [numpy, scipy], and versions in quotes: unquoted, 3.10 becomes 3.1.
    quiet: true
  vars:
    kluster_runtime_entry: "{{ __kluster_image_entry }}"
  loop: "{{ kluster_image_images }}"
  loop_control: &each
    loop_var: __kluster_image_given
    label: "{{ __kluster_image_given.name }}"

- name: Refuse versions that clients could not be matched against, and bases that are no image
  ansible.builtin.assert:
    that:
      - __kluster_image_entry.python_version is match('3\.\d\d\Z')
      - __kluster_image_entry.dask is match('\d{4}\.\d+\.\d+\Z')
      - __kluster_image_base is match('\w[\w.:/@-]*\Z')
    fail_msg: >-
      The image {{ __kluster_image_entry.name }} has python_version {{ __kluster_image_entry.python_version }}, dask
      {{ __kluster_image_entry.dask }} and base {{ __kluster_image_base }}. Write them as in "3.12", "2026.7.1" and
      registry.example.org/python:3.12.
    quiet: true
  loop: "{{ kluster_image_images }}"
  loop_control: *each
