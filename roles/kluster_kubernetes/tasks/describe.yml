---
- name: Learn where the gateway is, unless this run knows
  when: not __kluster_kubernetes_other['__kluster_kubernetes_described'] | default(false)
  delegate_to: "{{ kluster_kubernetes_runs_on }}"
  delegate_facts: true
  vars:
    __kluster_kubernetes_target: "{{ __kluster_kubernetes_other_target }}"
  block:
    - name: Learn what is there
      ansible.builtin.import_tasks: require_gateway.yml

    - name: Publish the URL and the certificate
      ansible.builtin.set_fact:
        kluster_gateway_url: >- # noqa: var-naming[no-role-prefix]
          {{ (__kluster_kubernetes_kept.gateway['gateway.yml'] | b64decode | from_yaml).public_url }}
        kluster_gateway_certificate: "{{ __kluster_kubernetes_kept.proxy['public.crt'] | b64decode }}" # noqa: var-naming[no-role-prefix]
        __kluster_kubernetes_described: true
