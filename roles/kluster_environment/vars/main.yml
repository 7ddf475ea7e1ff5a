---
# A layer for kluster_gateway_layers. Running the role replaces it with one that has all it built.
kluster_environment_settings:
  environments: >-
    {{ {__kluster_environment_names[0]: {'python': [kluster_environment_dir, __kluster_environment_names[0], 'bin/python'] | path_join}} }}
  defaults: "{{ __kluster_environment_choices }}"

__kluster_environment_names: "{{ kluster_environment_environments | map(attribute='name') }}"
__kluster_environment_choices: >-
  {{ ({'environment': kluster_environment_default} if kluster_environment_default else {})
     | combine({'scheduler': {'environment': kluster_environment_scheduler} } if kluster_environment_scheduler else {}) }}
# Behind a gateway, a link is switched only once the gateway offers the new build: see switch.yml.
__kluster_environment_steps:
  present: "{{ 'linked' if kluster_environment_gateway_host else 'switched' }}"
  unchanged: described
  absent: absent
# Lines that follow the site's own, which may load a module.
__kluster_environment_setup:
  rocm:
    - export ROCM_HOME=${ROCM_HOME:-${ROCM_PATH:-/opt/rocm}}
    # CuPy runs hipcc, and its wheel does not say where the libraries are.
    - export PATH=$PATH:$ROCM_HOME/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$ROCM_HOME/lib

# The rest describe __kluster_environment_given, one entry of kluster_environment_environments.
__kluster_environment_flavour: >-
  {{ __kluster_environment_given.flavour
     | default(__kluster_environment_given.name if __kluster_environment_given.name in kluster_runtime_flavours else 'cpu') }}
__kluster_environment_entry: >-
  {{ kluster_runtime_entry_defaults
     | combine({'python': kluster_environment_python, 'packages': kluster_environment_packages, 'client': true},
               kluster_runtime_flavours[__kluster_environment_flavour], __kluster_environment_given) }}
__kluster_environment_lines: "{{ __kluster_environment_entry.setup + __kluster_environment_setup[__kluster_environment_flavour] | default([]) }}"
__kluster_environment_offer: >-
  {{ __kluster_environment_found.environments[__kluster_environment_given.name]
     | combine(__kluster_environment_entry | dict2items | selectattr('key', 'in', ['gpu_vendor', 'env']) | items2dict,
               {'setup': __kluster_environment_lines} if __kluster_environment_lines else {}) }}
