---
- name: Learn the host's account
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Look for the system's module folder, and for what each environment holds
  kluster_query:
    commands:
      paths: "{{ ['ls', '-d', '--'] + __kluster_client_module_dirs + __kluster_client_programs }}"
  register: __kluster_client_asked

- name: Require the gateway's URL
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_client_gateway_url is match('https?://') }}"
        otherwise: Set kluster_client_gateway_url, or include the gateway's host in this run.
    warn: >-
      {{ [inventory_hostname ~ ' does not see ' ~ __kluster_client_unseen | join(', ') ~ ', so it gets no module or kernel for that.']
         if __kluster_client_unseen and not ansible_check_mode else [] }}

- name: Write Dask's config, the command's link, and a module and a Jupyter kernel for each environment
  kluster_files:
    files: "{{ __kluster_client_files + lookup('ansible.builtin.template', 'environments.yml.j2') | from_yaml }}"
    replaces: "{{ __kluster_client_patterns }}"
    mark: "{{ __kluster_client_mark }}"
