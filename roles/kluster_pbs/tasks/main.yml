---
- name: Require the queue and the account as text
  ansible.builtin.assert:
    that: "[kluster_pbs_queue, kluster_pbs_account] | reject('string') | length == 0"
    fail_msg: Put kluster_pbs_queue and kluster_pbs_account in quotes. Without them, YAML reads 0123 as 83.
    quiet: true

- name: Ask PBS for its queues, and try its other commands
  ansible.builtin.command: "{{ item }}"
  loop: [qstat -Q -f, qsub --version, qselect --version, qdel --version]
  environment: "{{ __kluster_pbs_env }}"
  register: __kluster_pbs_asked
  check_mode: false
  changed_when: false
  failed_when: false

- name: Require the commands, a server that answers, and the default queue
  ansible.builtin.fail:
    msg: "{{ __kluster_pbs_faults | selectattr('found') | map(attribute='remedy') | first }}"
  when: __kluster_pbs_faults | selectattr('found') | length > 0
  vars:
    # A program that is missing has a status of 2 and no run time. One that dislikes --version has both.
    __kluster_pbs_missing: "{{ __kluster_pbs_asked.results | rejectattr('delta', 'defined') | map(attribute='item') | map('split') | map('first') }}"
    __kluster_pbs_listing: "{{ __kluster_pbs_asked.results[0] }}"
    __kluster_pbs_queues: "{{ __kluster_pbs_listing.stdout | regex_findall('(?m)^Queue: (\\S+)') }}"
    __kluster_pbs_faults:
      - found: "{{ __kluster_pbs_missing | length > 0 }}"
        remedy: >-
          {{ inventory_hostname }} has no {{ __kluster_pbs_missing | join(', ') }}. Install PBS's client there,
          or give the folder of its commands as kluster_pbs_bin_dir.
      - found: "{{ __kluster_pbs_listing.rc != 0 }}"
        remedy: >-
          PBS does not answer on {{ inventory_hostname }}: {{ __kluster_pbs_listing.stderr }}.
          Start its server, or give the path of pbs.conf as kluster_pbs_conf.
      - found: "{{ kluster_pbs_queue != '' and kluster_pbs_queue not in __kluster_pbs_queues and '@' not in kluster_pbs_queue }}"
        remedy: PBS has no queue {{ kluster_pbs_queue }}. Set kluster_pbs_queue to one of {{ __kluster_pbs_queues | join(', ') }}.
