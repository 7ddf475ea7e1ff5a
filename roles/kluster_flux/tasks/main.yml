---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Read the instance's config
  kluster_query:
    commands:
      flux: [flux, config, get]
  environment: "{{ __kluster_flux_env }}"
  register: __kluster_flux_asked

- name: Require the command, an instance that answers, and the default queue
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_flux_queue is string and kluster_flux_account is string }}"
        otherwise: Put kluster_flux_queue and kluster_flux_account in quotes. Without them, YAML reads 0123 as 83.
      - that: "{{ not __kluster_flux_config.missing }}"
        otherwise: "{{ inventory_hostname }} has no flux. Install flux-core there, or give its folder as kluster_flux_bin_dir."
      - that: "{{ __kluster_flux_config.ok }}"
        otherwise: >-
          Flux does not answer on {{ inventory_hostname }}: {{ __kluster_flux_config.stderr }}.
          Start a broker there, or give an instance's URI as kluster_flux_uri.
      - that: "{{ kluster_flux_queue == '' or kluster_flux_queue in __kluster_flux_queues }}"
        otherwise: >-
          Flux has no queue {{ kluster_flux_queue }}. Leave kluster_flux_queue out{{
          (', or set it to one of ' ~ __kluster_flux_queues | join(', ')) if __kluster_flux_queues else '' }}.
  vars:
    __kluster_flux_config: "{{ __kluster_flux_asked.answers.flux }}"
    __kluster_flux_queues: >-
      {{ (__kluster_flux_config.stdout.splitlines() | last | from_json).queues | default({}) | list if __kluster_flux_config.ok else [] }}
