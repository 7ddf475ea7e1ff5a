---
- name: Return to the previous release
  vars:
    __kluster_kubernetes_offline: true
    __kluster_kubernetes_pods: "{{ __kluster_kubernetes_previous_pods }}"
    __kluster_kubernetes_secrets:
      gateway: >-
        {{ (__kluster_kubernetes_kept.previous | dict2items | rejectattr('key', 'in', ['.pods', '.upgrading'])
            + __kluster_kubernetes_kept.gateway | dict2items | selectattr('key', 'in', __kluster_kubernetes_keys)) | items2dict }}
  block:
    - name: Forget this run's upgrade
      ansible.builtin.set_fact:
        __kluster_kubernetes_way_back: {}
        __kluster_kubernetes_described: false

    - name: Put its config back
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'secrets.yml.j2') }}"

    - name: Give it a store that it can read
      ansible.builtin.import_tasks: store.yml
      vars:
        __kluster_kubernetes_verb: put-back

    - name: Put its pods back
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'deployments.yml.j2') }}"

    - name: Delete the way back, which is used up
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        delete: [secret/kluster-previous]

    - name: Wait for the gateway and the proxy
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        wait: "{{ __kluster_kubernetes_pods | map('regex_replace', '^', 'deployment/kluster-') }}"
        timeout: "{{ kluster_kubernetes_timeout }}"
