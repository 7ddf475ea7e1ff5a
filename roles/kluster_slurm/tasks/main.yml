---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Ask Slurm for its partitions, and try its other commands
  kluster_query:
    commands:
      scontrol: [scontrol, --all, --oneliner, show, partition]
      sbatch: [sbatch, --usage]
      squeue: [squeue, --usage]
      scancel: [scancel, --usage]
  environment: "{{ __kluster_slurm_env }}"
  register: __kluster_slurm_asked

- name: Require the commands, a controller that answers, and the default partition
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_slurm_queue is string and kluster_slurm_account is string }}"
        otherwise: >-
          kluster_slurm_queue ({{ kluster_slurm_queue }}) and kluster_slurm_account
          ({{ kluster_slurm_account }}) must be text. Quote them: unquoted, 0123 becomes 83.
      - that: "{{ __kluster_slurm_asked.missing | length == 0 }}"
        otherwise: >-
          {{ inventory_hostname }} has no {{ __kluster_slurm_asked.missing | join(', ') }}. Install Slurm's client there,
          or give the folder of its commands as kluster_slurm_bin_dir.
      - that: "{{ __kluster_slurm_asked.answers.scontrol.ok }}"
        otherwise: >-
          Slurm does not answer on {{ inventory_hostname }}: {{ __kluster_slurm_asked.answers.scontrol.stderr }}.
          Start slurmctld and munge, or give the path of slurm.conf as kluster_slurm_conf.
      - that: "{{ kluster_slurm_queue | string | split(',') | map('trim') | select is subset(__kluster_slurm_known) }}"
        otherwise: >-
          Slurm has no partition {{ kluster_slurm_queue }}.
          Set kluster_slurm_queue to one of {{ __kluster_slurm_known | join(', ') }}.
  vars:
    __kluster_slurm_known: "{{ __kluster_slurm_asked.answers.scontrol.stdout | regex_findall('PartitionName=(\\S+)') }}"
