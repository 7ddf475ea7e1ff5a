---
argument_specs:
  main:
    short_description: Point the gateway at the site's Grid Engine
    description:
      - Checks that this host can use Grid Engine. It installs nothing, and changes nothing.
      - C(kluster_gridengine_settings) is the layer of config that makes the gateway use it.
      - A service does not read the cell's settings.sh, so give the values that it sets.
    options:
      kluster_gridengine_root:
        description: SGE_ROOT. The default is that of Debian's packages.
        type: str
        default: /var/lib/gridengine
      kluster_gridengine_cell:
        description: SGE_CELL.
        type: str
        default: default
      kluster_gridengine_bin_dir:
        description: The folder of qsub. It is searched before /usr/local/bin, /usr/bin and /bin.
        type: str
        default: "{{ kluster_gridengine_root }}/bin/lx-amd64"
      kluster_gridengine_qmaster_port:
        description: SGE_QMASTER_PORT. With 0, the port is that in /etc/services.
        type: int
        default: 0
      kluster_gridengine_execd_port:
        description: SGE_EXECD_PORT. With 0, the port is that in /etc/services.
        type: int
        default: 0
      kluster_gridengine_queue:
        description: The queue for jobs whose spec names none, or several with commas between them. Without it, Grid Engine chooses.
        type: str
        default: ""
      kluster_gridengine_account:
        description: For jobs whose spec names no account, in quotes. It is the project if the cell has projects, and otherwise C(-A).
        type: str
        default: ""
      kluster_gridengine_parallel_environment:
        description: >-
          The parallel environment for every job, or a pattern such as C(dask*). Without it, Kluster chooses one for each job
          by its allocation rule.
        type: str
        default: ""
      kluster_gridengine_memory_resource:
        description: A resource by which every job asks for its memory, beside the consumables that have a usual name such as C(h_vmem).
        type: str
        default: ""
      kluster_gridengine_gpu_resource:
        description: The resource that counts GPUs, if it has no usual name such as C(gpu).
        type: str
        default: ""
      kluster_gridengine_directives:
        description: Options of qsub for every job, as in C(-l arch=lx-amd64) or C(-l card={gpu_type}).
        type: list
        elements: str
        default: []
