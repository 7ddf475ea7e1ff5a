---
- name: Check the variables
  ansible.builtin.import_tasks: preflight.yml

- name: Provide the images
  when: kluster_image_state == 'present'
  block:
    - name: Gather what the builds need
      ansible.builtin.import_tasks: prepare.yml

    - name: Build each image
      ansible.builtin.include_tasks: build.yml
      vars:
        kluster_runtime_entry: "{{ __kluster_image_entry }}"
      loop: "{{ kluster_image_images }}"
      loop_control:
        loop_var: __kluster_image_given
        label: "{{ __kluster_image_given.name }}"

    - name: Record them, for runs that leave this host out
      ansible.builtin.copy:
        content: "{{ {'settings': kluster_image_settings, 'references': kluster_image_references} | to_nice_json(sort_keys=false) }}\n"
        dest: "{{ __kluster_image_record }}"
        mode: "0600"
      diff: false # An image's env may hold a secret.

    - name: Note that none is missing
      ansible.builtin.set_fact:
        __kluster_image_complete: true

- name: Remove the images
  ansible.builtin.include_tasks: remove.yml
  when: kluster_image_state == 'absent'
