---
argument_specs:
  main:
    short_description: Build the environments that jobs run in
    description:
      - Builds virtual environments with Dask and uv, by default in the release and from the wheelhouse of C(kluster_runtime).
      - Sets C(kluster_environment_settings), the layer of config that offers them.
    options:
      kluster_environment_state:
        description: Whether to build or to remove. With C(unchanged), the role only sets the layer.
        type: str
        choices: [present, absent, unchanged]
      kluster_environment_dir:
        description: A folder that compute nodes see under the same path.
        type: path
        required: true
      kluster_environment_name:
        description: The name of the one environment that is built by default.
        type: str
      kluster_environment_environments:
        description: The environments to build. Of several that suit a spec equally, the first is chosen.
        type: list
        elements: dict
        options:
          name:
            description: The name that specs use, and that of its folder.
            type: str
            required: true
          flavour:
            description: The default is the name, if that is a flavour, and otherwise C(cpu).
            type: str
            choices: [cpu, cuda, rocm, scheduler]
          python:
            description: In place of C(kluster_environment_python).
            type: str
          dask:
            description: In place of C(kluster_runtime_dask_version).
            type: str
          packages:
            description: In place of C(kluster_environment_packages), which the C(scheduler) flavour does not get.
            type: list
            elements: str
          gpu_packages:
            description: In place of the flavour's CuPy.
            type: list
            elements: str
          dashboard:
            description: Whether to install Bokeh. The default is true, except for the C(scheduler) flavour.
            type: bool
          env:
            description: Variables for jobs.
            type: dict
          setup:
            description: Lines that jobs run first, such as C(module load rocm).
            type: list
            elements: str
      kluster_environment_default:
        description: The environment for specs that name none. The default is the first; empty sets none.
        type: str
      kluster_environment_scheduler:
        description: The environment for those specs' schedulers, if it is another.
        type: str
      kluster_environment_built_on:
        description: With C(unchanged), the inventory's name of the host that built them.
        type: str
      kluster_environment_python:
        description: A Python that compute nodes have under the same path. The default is the runtime's.
        type: str
      kluster_environment_packages:
        description: Requirements for pip, beside Dask, Bokeh, uv and what the flavour adds.
        type: list
        elements: str
