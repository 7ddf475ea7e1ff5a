---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Ask PBS for its queues, and try its other commands
  kluster_query:
    commands:
      qstat: [qstat, -Q, -f]
      qsub: [qsub, --version]
      qselect: [qselect, --version]
      qdel: [qdel, --version]
  environment: "{{ __kluster_pbs_env }}"
  register: __kluster_pbs_asked

- name: Require the commands, a server that answers, and the default queue
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_pbs_queue is string and kluster_pbs_account is string }}"
        otherwise: Put kluster_pbs_queue and kluster_pbs_account in quotes. Without them, YAML reads 0123 as 83.
      - that: "{{ __kluster_pbs_asked.missing | length == 0 }}"
        otherwise: >-
          {{ inventory_hostname }} has no {{ __kluster_pbs_asked.missing | join(', ') }}. Install PBS's client there,
          or give the folder of its commands as kluster_pbs_bin_dir.
      - that: "{{ __kluster_pbs_asked.answers.qstat.ok }}"
        otherwise: >-
          PBS does not answer on {{ inventory_hostname }}: {{ __kluster_pbs_asked.answers.qstat.stderr }}.
          Start its server, or give the path of pbs.conf as kluster_pbs_conf.
      - that: "{{ kluster_pbs_queue == '' or kluster_pbs_queue in __kluster_pbs_queues or '@' in kluster_pbs_queue | string }}"
        otherwise: PBS has no queue {{ kluster_pbs_queue }}. Set kluster_pbs_queue to one of {{ __kluster_pbs_queues | join(', ') }}.
  vars:
    __kluster_pbs_queues: "{{ __kluster_pbs_asked.answers.qstat.stdout | regex_findall('(?m)^Queue: (\\S+)') }}"
