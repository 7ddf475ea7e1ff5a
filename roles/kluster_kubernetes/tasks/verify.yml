---
- name: Check the way to the namespace
  ansible.builtin.import_tasks: preflight.yml

# A Dask client runs what its scheduler sends, so it gets a pod with no keys and no API token.
- name: Compute from a pod
  when: not ansible_check_mode
  vars:
    __kluster_kubernetes_clear: "{{ __kluster_kubernetes_cli + ['delete', '--ignore-not-found', 'pod,secret', 'kluster-verify'] }}"
  block:
    - name: Learn the Services' addresses
      ansible.builtin.import_tasks: addresses.yml

    - name: Learn the gateway's image
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + ['get', 'deployment/kluster-gateway', '--output=jsonpath={.spec.template.spec.containers[0].image}'] }}"
      register: __kluster_kubernetes_running_image
      changed_when: false

    - name: Read the gateway's certificate
      ansible.builtin.command:
        argv: >-
          {{ __kluster_kubernetes_cli + ['get', 'secret/kluster-gateway', '--output=jsonpath={.data.inner\.crt}'] }}
      register: __kluster_kubernetes_inner_cert
      changed_when: false

    - name: Have the gateway write a token
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_token + ['--user=verify', '--app=verify', '--expires=1h'] }}"
      register: __kluster_kubernetes_verify_token
      changed_when: false
      no_log: true

    - name: Remove the pod of a run that was cut off
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_clear }}"
      changed_when: false

    - name: Start the pod
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + ['create', '--filename=-'] }}"
        stdin: "{{ lookup('ansible.builtin.template', 'verify.yml.j2') }}"
      register: __kluster_kubernetes_started
      changed_when: false
      failed_when: false
      no_log: true

    - name: Wait for its end
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + ['get', 'pod/kluster-verify', '--output=jsonpath={.status.phase}'] }}"
      register: __kluster_kubernetes_phase
      until: __kluster_kubernetes_phase.stdout not in ['Pending', 'Running']
      retries: "{{ kluster_kubernetes_timeout | int // 3 + 10 }}"
      delay: 3
      changed_when: false
      ignore_errors: true

    - name: Read what it said
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_cli + ['logs', 'kluster-verify', '--tail=30'] }}"
      register: __kluster_kubernetes_verified
      changed_when: false
      failed_when: false

    - name: Show the result
      ansible.builtin.assert:
        that: __kluster_kubernetes_phase.stdout == 'Succeeded'
        success_msg: "{{ __kluster_kubernetes_verified.stdout }}"
        fail_msg: >-
          {{ __kluster_kubernetes_started.stderr or __kluster_kubernetes_verified.stdout
             or 'The pod kluster-verify stayed ' ~ __kluster_kubernetes_phase.stdout }}
  always:
    - name: Remove the pod
      ansible.builtin.command:
        argv: "{{ __kluster_kubernetes_clear }}"
      changed_when: false
