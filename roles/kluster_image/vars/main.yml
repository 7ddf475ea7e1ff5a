---
__kluster_image_flavours: >-
  {{ kluster_runtime_flavours | combine({'gateway': {'packages': kluster_runtime_packages}}) }}
# In the image itself, so that they hold however it is started.
__kluster_image_variables:
  cuda:
    # NVIDIA_VISIBLE_DEVICES is left unset, or a pod that asked for no GPU would get them all.
    NVIDIA_DRIVER_CAPABILITIES: compute,utility
  rocm:
    ROCM_HOME: /opt/rocm
    # CuPy runs hipcc, and its wheel does not say where the libraries are.
    PATH: $PATH:/opt/rocm/bin
    LD_LIBRARY_PATH: /opt/rocm/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  gateway:
    KLUSTER_CONFIG: /etc/kluster/gateway.yml
    # The audit log names who wrote a token, and the uid may have no name.
    USER: kluster
__kluster_image_prefix: /usr/local/kluster
__kluster_image_installer:
  - install.sh
  - "{{ role_path | realpath }}/../kluster_runtime/module_utils/kluster_installer.py"
  - "{{ role_path | realpath }}/../kluster_runtime/files/requirements.txt"
__kluster_image_context: "{{ kluster_image_dir }}/context"
__kluster_image_record: "{{ kluster_image_dir }}/built.json"
__kluster_image_names: "{{ kluster_image_images | map(attribute='name') }}"
__kluster_image_gateways: >-
  {{ kluster_image_images | selectattr('flavour', 'defined') | selectattr('flavour', 'eq', 'gateway')
     + kluster_image_images | rejectattr('flavour', 'defined') | selectattr('name', 'eq', 'gateway') }}
__kluster_image_for_jobs: "{{ kluster_image_images | reject('in', __kluster_image_gateways) | map(attribute='name') }}"
__kluster_image_choices: >-
  {{ ({'environment': kluster_image_default} if kluster_image_default else {})
     | combine({'scheduler': {'environment': kluster_image_scheduler} } if kluster_image_scheduler else {}) }}
__kluster_image_pattern: kluster-({{ __kluster_image_names | map('regex_escape') | join('|') }})[:-][0-9a-f]{12}

# The rest describe __kluster_image_given, one entry of kluster_image_images.
__kluster_image_flavour: >-
  {{ __kluster_image_given.flavour
     | default(__kluster_image_given.name if __kluster_image_given.name in __kluster_image_flavours else 'cpu') }}
__kluster_image_defaults:
  python_version: "{{ kluster_image_python_version }}"
  packages: "{{ kluster_image_packages }}"
  base: "{{ kluster_image_rocm_base if __kluster_image_flavour == 'rocm' else kluster_image_base }}"
  prepare: []
__kluster_image_entry: >-
  {{ kluster_runtime_entry_defaults
     | combine(__kluster_image_defaults, __kluster_image_flavours[__kluster_image_flavour], __kluster_image_given) }}
__kluster_image_base: "{{ __kluster_image_entry.base or 'python:' ~ __kluster_image_entry.python_version ~ '-slim-bookworm' }}"
__kluster_image_is_local: "{{ __kluster_image_base is match('localhost/') }}"

__kluster_image_local: localhost/kluster-{{ __kluster_image_given.name }}:{{ __kluster_image_tag }}
__kluster_image_repository: "{{ kluster_image_registry | trim('/') or 'localhost' }}/kluster-{{ __kluster_image_given.name }}"
__kluster_image_reference: "{{ __kluster_image_repository }}:{{ __kluster_image_tag }}"
__kluster_image_sif: "{{ kluster_image_sif_dir }}/kluster-{{ __kluster_image_given.name }}-{{ __kluster_image_tag }}.sif"
__kluster_image_offer: >-
  {{ {'image': __kluster_image_sif if kluster_image_offer == 'sif' else __kluster_image_reference,
      'python': __kluster_image_prefix ~ '/bin/python'}
     | combine(__kluster_image_entry | dict2items | selectattr('value')
               | selectattr('key', 'in', ['dask', 'python_version', 'gpu_vendor', 'env', 'setup']) | items2dict) }}
