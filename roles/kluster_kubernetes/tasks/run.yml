---
- name: Keep the way back, if this is an upgrade
  ansible.builtin.include_tasks: keep_previous.yml
  when: __kluster_kubernetes_deployed_image not in ['', kluster_kubernetes_image] or __kluster_kubernetes_cut_off

- name: Run this release
  block:
    - name: Write the Secrets
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'secrets.yml.j2') }}"

    - name: Fill an empty volume from a backup, before a gateway starts on it
      ansible.builtin.include_tasks: restore_send.yml
      vars:
        __kluster_kubernetes_verb: restore-if-lost
      when: kluster_kubernetes_restore_file | length > 0

    - name: Create the volume, the Ingress and the Deployments
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'rest.yml.j2') }}"

    - name: Wait for the gateway and the proxy
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        wait: [deployment/kluster-gateway, deployment/kluster-proxy]
        steady: "{{ 5 if __kluster_kubernetes_way_back | default({}) else 0 }}"
        timeout: "{{ kluster_kubernetes_timeout }}"
  rescue:
    - name: Stop at the failure
      ansible.builtin.include_tasks: fail.yml
      vars:
        __kluster_kubernetes_release_failed: true

- name: Note that the new release has come up
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    apply: "{{ lookup('ansible.builtin.template', 'secrets.yml.j2') }}"
  vars:
    __kluster_kubernetes_secrets:
      previous: "{{ __kluster_kubernetes_way_back | dict2items | rejectattr('key', 'eq', '.upgrading') | items2dict }}"
  when: __kluster_kubernetes_way_back | default({}) | length > 0

- name: Remove an Ingress that is no longer wanted
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    delete: [ingress/kluster]
    # An account that may not touch Ingresses has made none.
    ignore_forbidden: [ingress/kluster]
  when: kluster_kubernetes_ingress_host | length == 0
