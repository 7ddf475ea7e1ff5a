---
argument_specs:
  main:
    short_description: Point the gateway at the site's Slurm
    description:
      - Checks that this host can use Slurm. It installs nothing, and changes nothing.
      - C(kluster_slurm_settings) is the layer of config that makes the gateway use it.
    options:
      kluster_slurm_bin_dir:
        description: The folder of sbatch, if that is not on a service's PATH.
        type: str
        default: ""
      kluster_slurm_conf:
        description: The path of slurm.conf, if that is not Slurm's default.
        type: str
        default: ""
      kluster_slurm_queue:
        description: The partition for jobs whose spec names none. Without it, Slurm chooses.
        type: str
        default: ""
      kluster_slurm_account:
        description: The account for jobs whose spec names none, in quotes.
        type: str
        default: ""
