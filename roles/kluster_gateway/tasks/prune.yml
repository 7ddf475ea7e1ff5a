---
- name: Ask what the clusters use
  ansible.builtin.import_tasks: in_use.yml

- name: Delete the other releases
  kluster_release:
    dir: "{{ kluster_runtime_dir }}"
    state: pruned
    in_use: "{{ kluster_gateway_in_use }}"
  when: kluster_gateway_in_use | length > 0
