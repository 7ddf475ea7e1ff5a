---
argument_specs:
  main:
    short_description: Point the gateway at the site's IBM Spectrum LSF
    description:
      - Checks that this host can use LSF. It installs nothing, and changes nothing.
      - C(kluster_lsf_settings) is the layer of config that makes the gateway use it.
      - A service does not read profile.lsf, so give the folders that it sets.
    options:
      kluster_lsf_env_dir:
        description: LSF_ENVDIR, the folder of lsf.conf. Without it, LSF reads /etc/lsf.conf.
        type: str
        default: ""
      kluster_lsf_bin_dir:
        description: LSF_BINDIR, the folder of bsub. It is searched before /usr/local/bin, /usr/bin and /bin.
        type: str
        default: ""
      kluster_lsf_server_dir:
        description: LSF_SERVERDIR, the folder of eauth and esub. By default C(etc), beside the folder of bsub.
        type: str
        default: "{{ kluster_lsf_bin_dir and kluster_lsf_bin_dir | normpath | dirname ~ '/etc' }}"
      kluster_lsf_lib_dir:
        description: LSF_LIBDIR. By default C(lib), beside the folder of bsub.
        type: str
        default: "{{ kluster_lsf_bin_dir and kluster_lsf_bin_dir | normpath | dirname ~ '/lib' }}"
      kluster_lsf_queue:
        description: The queue for jobs whose spec names none, or several with commas between them. Without it, LSF chooses.
        type: str
        default: ""
      kluster_lsf_account:
        description: The project for jobs whose spec names no account, in quotes.
        type: str
        default: ""
      kluster_lsf_directives:
        description: Options of bsub for every job, as in C(-G physics) or C(-R 'select[avx2]').
        type: list
        elements: str
        default: []
