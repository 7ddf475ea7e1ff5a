---
# Runs a verb of files/store.py: in the gateway's pod, or else in a stand-in for it.
- name: Free the volume
  when: __kluster_kubernetes_offline
  block:
    # First, or a pod that waits for a lost claim would start on the new, empty one.
    - name: Stop the gateway
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        scale: deployment/kluster-gateway
        replicas: 0
        timeout: "{{ kluster_kubernetes_timeout }}"

    - name: Create the volume, if it is lost
      kluster_kubectl:
        target: "{{ __kluster_kubernetes_target }}"
        apply: "{{ lookup('ansible.builtin.template', 'claim.yml.j2') }}"
      when: "'persistentvolumeclaim/kluster-state' not in __kluster_kubernetes_objects"

- name: "Work on the store: {{ __kluster_kubernetes_verb }}"
  kluster_kubectl:
    target: "{{ __kluster_kubernetes_target }}"
    exec: "{{ __kluster_kubernetes_store_program + [__kluster_kubernetes_verb] }}"
    pod: "{{ 'pod/kluster-store' if __kluster_kubernetes_offline else 'deployment/kluster-gateway' }}"
    temporary: "{{ lookup('ansible.builtin.template', 'store.yml.j2') if __kluster_kubernetes_offline else omit }}"
    stdin_file: "{{ __kluster_kubernetes_input | default(omit) }}"
    timeout: "{{ kluster_kubernetes_timeout }}"
  register: __kluster_kubernetes_stored
  changed_when: __kluster_kubernetes_stored.stdout | default('') | length > 0
