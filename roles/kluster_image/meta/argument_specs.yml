---
argument_specs:
  main:
    short_description: Build container images for jobs and for the gateway
    description:
      - Builds each image with podman, converts it to SIF and pushes it, unless that is done for the same inputs.
      - The default release of Dask and the wheelhouse are those of C(kluster_runtime), which is not installed on this host.
      - Sets C(kluster_image_settings), the layer of config that offers the images as environments.
      - Sets C(kluster_image_references), which maps each name to the image in the registry, or else in podman's store.
    options:
      kluster_image_state:
        description: Whether to build or to remove. Nothing is removed from a registry.
        type: str
        default: present
        choices: [present, absent]
      kluster_image_images:
        description: The images to build. Of several that suit a spec equally, the first is chosen.
        type: list
        elements: dict
        default: [{name: cpu}, {name: gateway}]
        options:
          name:
            description: The name that specs use. The image is C(kluster-NAME).
            type: str
            required: true
          flavour:
            description: The default is the name, if that is a flavour, and otherwise C(cpu).
            type: str
            choices: [cpu, cuda, rocm, scheduler, gateway]
          base:
            description: In place of C(kluster_image_base) or C(kluster_image_rocm_base).
            type: str
          python_version:
            description: In place of C(kluster_image_python_version).
            type: str
          dask:
            description: In place of C(kluster_runtime_dask_version).
            type: str
          packages:
            description: In place of C(kluster_image_packages), which the C(scheduler) and C(gateway) flavours do not get.
            type: list
            elements: str
          gpu_packages:
            description: In place of the flavour's CuPy.
            type: list
            elements: str
          dashboard:
            description: Whether to install Bokeh. The default is true, except for the C(scheduler) flavour.
            type: bool
          prepare:
            description: Lines of bash that root runs in the base before pip does, as to install system packages.
            type: list
            elements: str
          env:
            description: Variables for jobs. They go to the site config, not into the image.
            type: dict
          setup:
            description: Lines that jobs run first. They go to the site config too.
            type: list
            elements: str
      kluster_image_default:
        description: The image for specs that name no environment. The default is the first; empty sets none.
        type: str
        default: "{{ __kluster_image_for_jobs | first | default('') }}"
      kluster_image_scheduler:
        description: The image for those specs' schedulers, if it is another.
        type: str
        default: ""
      kluster_image_python_version:
        description: Python's release, in quotes. The base must have it, with venv or pip.
        type: str
        default: "3.12"
      kluster_image_packages:
        description: Requirements for pip, beside Dask, Bokeh, uv and what the flavour adds.
        type: list
        elements: str
        default: [numpy, pandas, pyarrow]
      kluster_image_base:
        description: The base of all flavours but C(rocm). Empty means the official slim image of that Python.
        type: str
        default: ""
      kluster_image_rocm_base:
        description: The base of the C(rocm) flavour, with ROCm 7 in C(/opt/rocm).
        type: str
        default: rocm/dev-ubuntu-24.04:7.0.2-complete
      kluster_image_revision:
        description: Any text. Change it to rebuild with the newest packages that fit.
        type: str
        default: ""
      kluster_image_dir:
        description: A folder on local disk for the build's files. Conversion to SIF needs twice an image's size there.
        type: path
        default: /var/lib/kluster-images
      kluster_image_pull:
        description: Whether to pull a base that the host already has, to get its updates.
        type: bool
        default: false
      kluster_image_build_options:
        description: More arguments for C(podman build). Changing them rebuilds the images.
        type: list
        elements: str
        default: []
      kluster_image_sif_dir:
        description: A folder that compute nodes see under the same path. Empty means no SIF files.
        type: str
        default: ""
      kluster_image_apptainer:
        description: The command that converts to SIF.
        type: str
        default: apptainer
      kluster_image_sif_options:
        description: More arguments for C(apptainer build).
        type: list
        elements: str
        default: []
      kluster_image_registry:
        description: Where to push, as in C(registry.example.org/dask). Empty means nowhere.
        type: str
        default: ""
      kluster_image_registry_options:
        description: Arguments that both C(podman search) and C(podman push) take, such as C(--authfile=PATH).
        type: list
        elements: str
        default: []
      kluster_image_offer:
        description: Whether jobs get the SIF files or the images' references. The default is the first of those that nodes can reach.
        type: str
        default: "{{ 'sif' if kluster_image_sif_dir else 'oci' if kluster_image_registry else 'none' }}"
        choices: [sif, oci, none]
  describe:
    short_description: Learn what another host has built
    description:
      - Sets C(kluster_image_settings) and C(kluster_image_references), and changes nothing.
    options:
      kluster_image_built_on:
        description: That host's name in the inventory.
        type: str
        required: true
