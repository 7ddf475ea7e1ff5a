---
- name: Refuse names that YAML has turned into numbers
  ansible.builtin.assert:
    that: kluster_slurm_queue is string and kluster_slurm_account is string
    fail_msg: >-
      kluster_slurm_queue ({{ kluster_slurm_queue }}) and kluster_slurm_account
      ({{ kluster_slurm_account }}) must be text. Quote them: unquoted, 0123 becomes 83.
    quiet: true

- name: Ask Slurm
  environment: "{{ __kluster_slurm_env }}"
  check_mode: false
  block:
    - name: Look for Slurm's commands
      ansible.builtin.command: "{{ item }} --usage"
      loop: [sbatch, squeue, scancel]
      register: __kluster_slurm_commands
      changed_when: false
      failed_when: false

    - name: List the partitions
      ansible.builtin.command: scontrol --all --oneliner show partition
      register: __kluster_slurm_partitions
      changed_when: false
      failed_when: false

- name: Require the commands
  ansible.builtin.assert:
    that: __kluster_slurm_missing | length == 0
    fail_msg: >-
      {{ inventory_hostname }} has no {{ __kluster_slurm_missing | join(', ') }}. Install Slurm's client there,
      or give the folder of its commands as kluster_slurm_bin_dir.
    quiet: true
  vars:
    __kluster_slurm_missing: "{{ __kluster_slurm_commands.results | selectattr('rc', 'eq', 2) | map(attribute='item') }}"

- name: Require an answer from the controller
  ansible.builtin.assert:
    that: __kluster_slurm_partitions.rc == 0
    fail_msg: >-
      Slurm does not answer on {{ inventory_hostname }}: {{ __kluster_slurm_partitions.stderr | default('') }}.
      Start slurmctld and munge, or give the path of slurm.conf as kluster_slurm_conf.
    quiet: true

- name: Require the default partition
  ansible.builtin.assert:
    that: kluster_slurm_queue.split(',') | map('trim') | select | difference(__kluster_slurm_known) | length == 0
    fail_msg: >-
      Slurm has no partition {{ kluster_slurm_queue }}.
      Set kluster_slurm_queue to one of {{ __kluster_slurm_known | join(', ') }}.
    quiet: true
  vars:
    __kluster_slurm_known: "{{ __kluster_slurm_partitions.stdout | regex_findall('PartitionName=(\\S+)') }}"
