---
- name: Learn what is there
  ansible.builtin.import_tasks: require_gateway.yml

- name: Require a previous release
  ansible.builtin.assert:
    that: __kluster_kubernetes_can_go_back
    fail_msg: >-
      There is nothing to go back to: no release before {{ __kluster_kubernetes_deployed_image }} is kept.
      To run another, set kluster_kubernetes_image and run playbooks/site.yml.
    quiet: true

- name: Put it back
  ansible.builtin.import_tasks: put_back.yml

- name: Say what serves now
  ansible.builtin.debug:
    msg: >-
      {{ __kluster_kubernetes_previous_image }} serves again. {{ __kluster_kubernetes_stored.stdout }}
      The next run of playbooks/site.yml rolls out the image that the inventory names.
  when: not ansible_check_mode
