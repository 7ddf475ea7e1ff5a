---
- name: Take what this run has built
  ansible.builtin.set_fact:
    kluster_image_settings: "{{ hostvars[kluster_image_built_on].kluster_image_settings }}"
    kluster_image_references: "{{ hostvars[kluster_image_built_on].kluster_image_references }}"
  when: hostvars[kluster_image_built_on]['__kluster_image_complete'] is defined

- name: Take what an earlier run has built
  when: hostvars[kluster_image_built_on]['__kluster_image_complete'] is not defined
  block:
    - name: Read the record
      ansible.builtin.slurp:
        src: "{{ hostvars[kluster_image_built_on].kluster_image_dir | default(kluster_image_dir) }}/built.json"
      delegate_to: "{{ kluster_image_built_on }}"
      register: __kluster_image_read

    - name: Take its contents
      ansible.builtin.set_fact:
        kluster_image_settings: "{{ (__kluster_image_read.content | b64decode | from_json).settings }}"
        kluster_image_references: "{{ (__kluster_image_read.content | b64decode | from_json).references }}"
  rescue:
    - name: Say that there is none
      ansible.builtin.fail:
        msg: >-
          {{ kluster_image_built_on }} has no record of built images ({{ ansible_failed_result.msg }}).
          Run the role kluster_image there first.
