---
- name: Build the images
  hosts: kluster_image
  gather_facts: false
  # The gateway is not given a part of them.
  any_errors_fatal: true
  roles:
    - role: kluster_image
      tags: [kluster_image]

- name: Tell the roles that offer images which there are
  hosts: kluster_gateway:kluster_kubernetes
  gather_facts: false
  tags: [always]
  tasks:
    - name: Learn what was built
      ansible.builtin.include_role:
        name: kluster_image
        tasks_from: describe
        apply: {tags: [always]}
      vars:
        kluster_image_built_on: "{{ groups.kluster_image | first }}"
      when:
        - groups.kluster_image | default([]) | length > 0
        - hostvars[groups.kluster_image | first].kluster_image_state | default('present') == 'present'
