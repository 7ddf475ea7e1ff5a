---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Ask the schedd and the collector, and try HTCondor's other commands
  kluster_query:
    commands:
      condor_q: [condor_q, -totals]
      condor_status: [condor_status, -limit, "1", -af, Name, -constraint, "{{ kluster_htcondor_requirements or 'true' }}"]
      condor_config_val: [condor_config_val, SCHEDD_HOST]
      condor_submit: [condor_submit, -help]
      condor_history: [condor_history, -help]
      condor_rm: [condor_rm, -help]
  environment: "{{ __kluster_htcondor_env }}"
  register: __kluster_htcondor_asked

- name: Require the commands, a pool that answers, and requirements that it can read
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_htcondor_account is string and kluster_htcondor_directives is not string }}"
        otherwise: Put kluster_htcondor_account in quotes, and write kluster_htcondor_directives as a list.
      - that: "{{ __kluster_htcondor_asked.missing | length == 0 }}"
        otherwise: >-
          {{ inventory_hostname }} has no {{ __kluster_htcondor_asked.missing | join(', ') }}. Install HTCondor there,
          or give the folder of its commands as kluster_htcondor_bin_dir.
      - that: "{{ __kluster_htcondor_said.condor_q.ok }}"
        otherwise: >-
          No schedd answers on {{ inventory_hostname }}: {{ __kluster_htcondor_said.condor_q.stderr.split('\n\n') | first }}
          Put the gateway on an access point, start HTCondor there, or give the path of its config as kluster_htcondor_conf.
      - that: "{{ 'invalid constraint' not in __kluster_htcondor_said.condor_status.stderr }}"
        otherwise: >-
          HTCondor cannot read {{ kluster_htcondor_requirements }}. Write kluster_htcondor_requirements as
          an expression, such as OpSysMajorVer >= 9.
      - that: "{{ __kluster_htcondor_said.condor_status.ok }}"
        otherwise: >-
          The pool's collector does not answer on {{ inventory_hostname }}: {{ __kluster_htcondor_said.condor_status.stderr }}
          Start it, or let this host read from it.
    warn: "{{ [__kluster_htcondor_remote] if __kluster_htcondor_said.condor_config_val.stdout | trim else [] }}"
  vars:
    __kluster_htcondor_said: "{{ __kluster_htcondor_asked.answers }}"
    __kluster_htcondor_remote: >-
      SCHEDD_HOST is {{ __kluster_htcondor_said.condor_config_val.stdout | trim }}. If that is not {{ inventory_hostname }},
      it must see users' homes, and each user needs a token for it in ~/.condor/tokens.d.
