---
# A run that was cut off has kept the way back already, and what it deployed has never come up.
- name: Copy the store, in case the new release migrates it
  ansible.builtin.include_tasks: store.yml
  vars:
    __kluster_kubernetes_verb: keep
  when: not (__kluster_kubernetes_cut_off and __kluster_kubernetes_can_go_back)

- name: Keep a release that has run
  when: __kluster_kubernetes_cut_off or __kluster_kubernetes_stored.stdout | default('') == 'Kept'
  vars:
    __kluster_kubernetes_secrets:
      previous: >-
        {{ __kluster_kubernetes_kept.previous if __kluster_kubernetes_cut_off
           else __kluster_kubernetes_kept.gateway | dict2items | rejectattr('key', 'in', __kluster_kubernetes_keys) | items2dict
                | combine({'.pods': __kluster_kubernetes_deployed | to_json | b64encode, '.upgrading': 'yes' | b64encode}) }}
  block:
    - name: Keep its images and its config
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'secrets.yml.j2') }}"

    - name: Note that this run may go back to it
      ansible.builtin.set_fact:
        __kluster_kubernetes_way_back: "{{ __kluster_kubernetes_secrets.previous }}"
      no_log: true
