---
- name: Compute on a real cluster
  when: not ansible_check_mode
  block:
    - name: Learn what is there
      ansible.builtin.import_tasks: require_gateway.yml

    - name: Have the gateway write a token
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        exec: [kluster, gateway, token, --user=verify, --app=verify, --expires=1h]
        pod: deployment/kluster-gateway
      register: __kluster_kubernetes_verify_token
      changed_when: false
      no_log: true

    # A Dask client runs what its scheduler sends, so it gets a pod with no keys and no API token.
    - name: Compute from a pod
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        exec: [kluster, verify, --file=/etc/kluster/spec.yml, "--timeout={{ kluster_kubernetes_timeout }}s"]
        pod: pod/kluster-verify
        temporary: "{{ lookup('ansible.builtin.template', 'verify.yml.j2') }}"
        timeout: "{{ kluster_kubernetes_timeout }}"
      register: __kluster_kubernetes_verified
      changed_when: false

    - name: Show the result
      ansible.builtin.debug:
        msg: "{{ __kluster_kubernetes_verified.stdout }}"
  rescue:
    - name: Stop at the failure
      ansible.builtin.include_tasks: fail.yml
      vars:
        # 3 is a crash. A long queue says nothing against the release.
        __kluster_kubernetes_release_failed: "{{ __kluster_kubernetes_verified.rc | default(0) == 3 }}"
