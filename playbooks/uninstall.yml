---
# Stops every cluster. The gateway's state stays, unless -e kluster_gateway_purge=true is given.
- name: Remove the gateway, or nothing at all if its clusters cannot be stopped
  hosts: kluster_gateway:kluster_kubernetes
  gather_facts: false
  any_errors_fatal: true
  roles:
    - {role: kluster_gateway, kluster_gateway_state: absent, when: "'kluster_gateway' in group_names"}
    - {role: kluster_kubernetes, kluster_kubernetes_state: absent, when: "'kluster_kubernetes' in group_names"}

- name: Stop watching it
  hosts: kluster_monitoring
  gather_facts: false
  roles:
    - {role: kluster_monitoring, kluster_monitoring_state: absent}

- name: Remove the client, the environments and the runtime
  hosts: kluster_gateway:kluster_client:kluster_environment:kluster_kubernetes
  gather_facts: false
  roles:
    - {role: kluster_client, kluster_client_state: absent, when: "'kluster_client' in group_names"}
    - {role: kluster_environment, kluster_environment_state: absent, when: "'kluster_environment' in group_names"}
    - {role: kluster_runtime, kluster_runtime_state: absent}

- name: Remove the images
  hosts: kluster_image
  gather_facts: false
  roles:
    - {role: kluster_image, kluster_image_state: absent}
