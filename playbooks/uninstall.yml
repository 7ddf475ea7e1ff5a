---
# Stops every cluster. The gateway's state stays, unless -e kluster_gateway_purge=true is given.
- name: Stop watching the gateway, before its end sets off an alert
  hosts: kluster_monitoring
  gather_facts: false
  roles:
    - role: kluster_monitoring
      kluster_monitoring_state: absent

- name: Remove Kluster
  hosts: kluster_gateway:kluster_client:kluster_environment:kluster_kubernetes
  gather_facts: false
  tasks:
    - name: Remove the client
      ansible.builtin.include_role:
        name: kluster_client
      vars:
        kluster_client_state: absent
      when: "'kluster_client' in group_names"

    - name: Remove the gateway
      ansible.builtin.include_role:
        name: kluster_gateway
      vars:
        kluster_gateway_state: absent
      when: "'kluster_gateway' in group_names"

    - name: Remove the gateway from Kubernetes
      ansible.builtin.include_role:
        name: kluster_kubernetes
      vars:
        kluster_kubernetes_state: absent
      when: "'kluster_kubernetes' in group_names"

    - name: Remove the environment
      ansible.builtin.include_role:
        name: kluster_environment
      vars:
        kluster_environment_state: absent
      when: "'kluster_environment' in group_names"

    - name: Remove the runtime
      ansible.builtin.include_role:
        name: kluster_runtime
      vars:
        kluster_runtime_state: absent

- name: Remove the images
  hosts: kluster_image
  gather_facts: false
  roles:
    - role: kluster_image
      kluster_image_state: absent
