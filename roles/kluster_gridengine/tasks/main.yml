---
- name: Let Ansible's modules run
  ansible.builtin.import_role:
    name: kluster_runtime
    tasks_from: bootstrap

- name: Ask Grid Engine what the cell has, and try its other commands
  kluster_query:
    commands:
      qstat: [qstat, -g, c, -q, "*"]
      # With -w v, it submits nothing.
      qsub: [qsub, -w, v, -b, "y", -pe, "{{ kluster_gridengine_parallel_environment or '*' }}", "1", "true"]
      qselect: [qselect, -help]
      qdel: [qdel, -help]
      # Some releases answer these only on an admin host.
      qconf: [qconf, -sc]
      projects: [qconf, -sprjl]
      scheduler: [qconf, -ssconf]
  environment: "{{ __kluster_gridengine_env }}"
  register: __kluster_gridengine_asked

- name: Require the commands, a master that takes this host's jobs, and the names that the variables give
  kluster_check:
    spelling: true
    require:
      - that: "{{ kluster_gridengine_queue is string and kluster_gridengine_account is string }}"
        otherwise: Put kluster_gridengine_queue and kluster_gridengine_account in quotes. Without them, YAML reads 0123 as 83.
      - that: "{{ __kluster_gridengine_missing | length == 0 }}"
        otherwise: >-
          {{ inventory_hostname }} has no {{ __kluster_gridengine_missing | join(', ') }}. Install Grid Engine's client there,
          or give the folder of its commands as kluster_gridengine_bin_dir.
      - that: "{{ __kluster_gridengine_said.qsub.stderr is not search('(no|not a|neither) submit') }}"
        otherwise: "{{ inventory_hostname }} is not a submit host. As one of the cell's managers, add it with qconf -as."
      - that: "{{ __kluster_gridengine_said.qstat.ok }}"
        otherwise: >-
          Grid Engine does not answer on {{ inventory_hostname }}: {{ __kluster_gridengine_said.qstat.stderr }}.
          Start its master, or set kluster_gridengine_root, kluster_gridengine_cell and kluster_gridengine_qmaster_port
          to what the cell's settings.sh gives.
      - that: "{{ kluster_gridengine_queue | string | split(',') | select | reject('search', '@') is subset(__kluster_gridengine_has.queues) }}"
        otherwise: >-
          Grid Engine has no queue {{ kluster_gridengine_queue }}.
          Set kluster_gridengine_queue to one of {{ __kluster_gridengine_has.queues | join(', ') }}.
      - that: >-
          {{ kluster_gridengine_account == '' or not __kluster_gridengine_has.projects
             or kluster_gridengine_account in __kluster_gridengine_has.projects }}
        otherwise: >-
          Grid Engine has no project {{ kluster_gridengine_account }}.
          Set kluster_gridengine_account to one of {{ __kluster_gridengine_has.projects | join(', ') }}.
      - that: >-
          {{ kluster_gridengine_parallel_environment == ''
             or __kluster_gridengine_said.qsub.stderr is not search('parallel environment .* does not exist') }}
        otherwise: >-
          Grid Engine has no parallel environment {{ kluster_gridengine_parallel_environment }}.
          Leave kluster_gridengine_parallel_environment out, or set it to one that qconf -spl lists.
      - that: "{{ __kluster_gridengine_unknown | length == 0 or not __kluster_gridengine_said.qconf.ok }}"
        otherwise: >-
          Jobs can ask for no resource {{ __kluster_gridengine_unknown | join(' or ') }}. Set kluster_gridengine_memory_resource and
          kluster_gridengine_gpu_resource to names that qconf -sc lists as requestable, or leave them out.
    warn: "{{ [__kluster_gridengine_no_reasons] if __kluster_gridengine_said.scheduler.stdout is search('schedd_job_info +false') else [] }}"
  vars:
    __kluster_gridengine_said: "{{ __kluster_gridengine_asked.answers }}"
    __kluster_gridengine_missing: "{{ __kluster_gridengine_asked.missing | select('match', 'q') }}"
    __kluster_gridengine_has:
      queues: "{{ __kluster_gridengine_said.qstat.stdout | regex_findall('(?m)^(\\S+) +(?:[\\d.]+|-NA-) ') }}"
      projects: "{{ __kluster_gridengine_said.projects.stdout.split() }}"
      resources: "{{ __kluster_gridengine_said.qconf.stdout | regex_findall('(?m)^(\\w\\S*) +(\\S+) +\\S+ +\\S+ +(?:YES|FORCED) ') | flatten }}"
    __kluster_gridengine_unknown: >-
      {{ [kluster_gridengine_memory_resource, kluster_gridengine_gpu_resource] | select | reject('in', __kluster_gridengine_has.resources) }}
    __kluster_gridengine_no_reasons: >-
      Grid Engine's schedd_job_info is false, so users are not told why a job waits. To turn it on, run qconf -msconf.
