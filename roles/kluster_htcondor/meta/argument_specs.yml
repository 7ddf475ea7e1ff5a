---
argument_specs:
  main:
    short_description: Point the gateway at the site's HTCondor pool
    description:
      - Checks that this host is an access point of the pool. It installs nothing, and changes nothing.
      - C(kluster_htcondor_settings) is the layer of config that makes the gateway use it.
    options:
      kluster_htcondor_bin_dir:
        description: The folder of condor_submit. It is searched before /usr/local/bin, /usr/bin and /bin.
        type: str
        default: ""
      kluster_htcondor_conf:
        description: The value of CONDOR_CONFIG, if the config is not /etc/condor/condor_config.
        type: str
        default: ""
      kluster_htcondor_account:
        description: The accounting group for jobs whose spec names no account, in quotes.
        type: str
        default: ""
      kluster_htcondor_requirements:
        description: >-
          An expression that every job's machine must meet, as in C(HasCVMFS && OpSysMajorVer >= 9).
          A user's own requirements add to it.
        type: str
        default: ""
      kluster_htcondor_directives:
        description: Lines of a submit description for every job, as in C(request_disk = 10GB) or C(+ProjectName = "dask").
        type: list
        elements: str
        default: []
