---
argument_specs:
  main:
    short_description: Point the gateway at a Flux instance
    description:
      - Checks that this host can use Flux. It installs nothing, and changes nothing.
      - C(kluster_flux_settings) is the layer of config that makes the gateway use it.
    options:
      kluster_flux_bin_dir:
        description: The folder of flux, if that is not on a service's PATH.
        type: str
        default: ""
      kluster_flux_uri:
        description: >-
          The instance's URI, if it is not this host's system instance. A service has a /tmp of its own,
          so the socket must be elsewhere.
        type: str
        default: ""
      kluster_flux_queue:
        description: The queue for jobs whose spec names none. Without it, Flux chooses.
        type: str
        default: ""
      kluster_flux_account:
        description: The bank for jobs whose spec names no account, in quotes.
        type: str
        default: ""
