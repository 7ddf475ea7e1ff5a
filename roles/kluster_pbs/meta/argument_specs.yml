---
argument_specs:
  main:
    short_description: Point the gateway at the site's OpenPBS, PBS Professional or Torque
    description:
      - Checks that this host can use PBS. It installs nothing, and changes nothing.
      - C(kluster_pbs_settings) is the layer of config that makes the gateway use it.
    options:
      kluster_pbs_bin_dir:
        description: The folder of qsub. It is searched before /usr/local/bin, /usr/bin and /bin.
        type: str
        default: /opt/pbs/bin
      kluster_pbs_conf:
        description: The path of pbs.conf, if that is not /etc/pbs.conf.
        type: str
        default: ""
      kluster_pbs_queue:
        description: The queue for jobs whose spec names none. Without it, PBS chooses.
        type: str
        default: ""
      kluster_pbs_account:
        description: The account for jobs whose spec names none, in quotes.
        type: str
        default: ""
      kluster_pbs_directives:
        description: >-
          Options of qsub for every job. One that holds the fields {cores}, {memory}, {gpus} and
          {gpu_type} replaces Kluster's request, as in C(-l select=1:ncpus={cores}:mem={memory}:gpu={gpus}).
        type: list
        elements: str
        default: []
