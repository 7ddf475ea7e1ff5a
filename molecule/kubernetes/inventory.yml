---
kluster_kubernetes:
  hosts:
    localhost:
  vars:
    kluster_kubernetes_kubectl: "{{ node }}/bin/kubectl"
    kluster_kubernetes_kubeconfig: "{{ node }}/molecule.conf"
    kluster_kubernetes_namespace: molecule
    kluster_kubernetes_image: localhost/kluster:test
    kluster_kubernetes_pod_spec:
      securityContext: {runAsUser: 1000770000, fsGroup: 1000770000}
    kluster_kubernetes_login_user: alice
    kluster_kubernetes_config:
      defaults:
        group: {memory: 1GiB, nanny: false, pod: "{{ frugal }}"}
      allow: {objects: [secret/*]}
kluster_client:
  hosts:
    localhost:
all:
  hosts:
    elsewhere: # It has none of the variables that lead to the namespace.
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    testbed: "{{ lookup('ansible.builtin.env', 'MOLECULE_PROJECT_DIRECTORY') }}/tests/testbed"
    site: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/site"
    running_node: "{{ lookup('ansible.builtin.env', 'KLUSTER_TEST_KUBERNETES') }}"
    node: "{{ running_node or site ~ '/node' }}"
    # The node has few cores.
    frugal: "spec: {containers: [{name: dask, resources: {requests: {cpu: 50m} } }]}"

    kluster_runtime_dir: "{{ site }}/runtime"
    kluster_runtime_python: "{{ ansible_playbook_python }}"
    kluster_client_config_dir: "{{ site }}/dask"
    kluster_client_bin_dir: ""
