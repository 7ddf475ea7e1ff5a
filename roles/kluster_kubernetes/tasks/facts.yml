---
- name: Publish the URL and the certificate
  ansible.builtin.set_fact:
    kluster_gateway_url: "{{ __kluster_kubernetes_site.public_url }}" # noqa: var-naming[no-role-prefix]
    kluster_gateway_certificate: >- # noqa: var-naming[no-role-prefix]
      {{ __kluster_kubernetes_files.proxy['public.crt'] | b64decode if __kluster_kubernetes_made.rc == 0 else '' }}
    __kluster_kubernetes_described: true

- name: Publish a token for the login user
  when: kluster_kubernetes_login_user | length > 0 and not ansible_check_mode
  no_log: true
  block:
    - name: Have the gateway write a token
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        exec: [kluster, gateway, token, "--user={{ kluster_kubernetes_login_user }}", --app=cli, "--scope=kluster:user", --expires=365d]
        pod: deployment/kluster-gateway
      register: __kluster_kubernetes_login
      changed_when: false

    - name: Keep it for the client role
      ansible.builtin.set_fact:
        kluster_gateway_login_token: "{{ __kluster_kubernetes_login.stdout }}" # noqa: var-naming[no-role-prefix]
