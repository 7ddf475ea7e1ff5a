---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Ask LSF for its queues, try its other commands, and look for eauth
  kluster_query:
    commands:
      bqueues: [bqueues, -l]
      bsub: [bsub, -V]
      bjobs: [bjobs, -V]
      bkill: [bkill, -V]
      lsid: [lsid, -V]
      eauth: "{{ ['test', '-x', kluster_lsf_server_dir ~ '/eauth'] if kluster_lsf_server_dir else [] }}"
  environment: "{{ __kluster_lsf_env }}"
  register: __kluster_lsf_asked

- name: Require the commands, a cluster that answers, and the default queue
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_lsf_queue is string and kluster_lsf_account is string }}"
        otherwise: Put kluster_lsf_queue and kluster_lsf_account in quotes. Without them, YAML reads 0123 as 83.
      - that: "{{ __kluster_lsf_asked.missing | length == 0 }}"
        otherwise: >-
          {{ inventory_hostname }} has no {{ __kluster_lsf_asked.missing | join(', ') }}. Make it a host of LSF's,
          and set kluster_lsf_bin_dir to the LSF_BINDIR that profile.lsf gives.
      - that: "{{ __kluster_lsf_asked.answers.bqueues.ok }}"
        otherwise: >-
          LSF does not answer on {{ inventory_hostname }}: {{ __kluster_lsf_asked.answers.bqueues.stderr }}.
          Start LSF, list this host in its lsf.cluster file, or give the folder of lsf.conf as kluster_lsf_env_dir.
      - that: "{{ kluster_lsf_queue | string | split(',') | select is subset(__kluster_lsf_queues) }}"
        otherwise: LSF has no queue {{ kluster_lsf_queue }}. Set kluster_lsf_queue to one of {{ __kluster_lsf_queues | join(', ') }}.
    # Only a warning, since a cluster may sign users in without eauth.
    warn: "{{ [] if __kluster_lsf_asked.answers.eauth.ok | default(true) else [__kluster_lsf_no_eauth] }}"
  vars:
    __kluster_lsf_queues: "{{ __kluster_lsf_asked.answers.bqueues.stdout | regex_findall('(?m)^QUEUE: (\\S+)') }}"
    __kluster_lsf_no_eauth: >-
      {{ kluster_lsf_server_dir }} has no eauth, with which LSF's commands sign in. Set kluster_lsf_server_dir to
      the LSF_SERVERDIR that profile.lsf gives.
