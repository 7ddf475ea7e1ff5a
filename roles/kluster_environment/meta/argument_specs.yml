---
argument_specs:
  main:
    short_description: Build the environments that jobs run in
    description:
      - Builds virtual environments with Dask, uv, Kluster and a Jupyter kernel, by default in the release and from the wheelhouse of C(kluster_runtime).
      - A build is never changed. A new one stands beside it, and the link C(DIR/NAME) is switched.
      - Sets C(kluster_environment_settings), the layer of config that offers them.
    options:
      kluster_environment_state:
        description: Whether to build or to remove. C(unchanged) does what C(tasks_from=describe) does.
        type: str
        default: present
        choices: [present, absent, unchanged]
      kluster_environment_dir:
        description: A folder that compute nodes see under the same path.
        type: path
        required: true
      kluster_environment_name:
        description: The name of the one environment that is built by default.
        type: str
        default: cpu
      kluster_environment_environments:
        description: The environments to build. Of several that suit a spec equally, the first is chosen.
        type: list
        elements: dict
        default: [{name: "{{ kluster_environment_name }}"}]
        options:
          name:
            description: The name that specs use, and that of its link.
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
          client:
            description: Whether to install Kluster and ipykernel, so that users can start clusters from it. The default is true.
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
        default: "{{ __kluster_environment_names | first | default('') }}"
      kluster_environment_scheduler:
        description: The environment for those specs' schedulers, if it is another.
        type: str
        default: ""
      kluster_environment_built_on:
        description: For C(tasks_from=describe), the inventory's name of the host that built them.
        type: str
        default: "{{ inventory_hostname }}"
      kluster_environment_python:
        description: A Python that compute nodes have under the same path. The default is the runtime's.
        type: str
        default: "{{ kluster_runtime_python }}"
      kluster_environment_packages:
        description: Requirements for pip, beside Dask, Bokeh, uv and what the flavour adds.
        type: list
        elements: str
        default: [numpy, pandas, pyarrow]
      kluster_environment_gateway_host:
        description:
          - The host of the gateway that offers them. The links then follow what it offers, and C(tasks_from=switch) prunes.
          - Without it, the links are switched at once, and no build is pruned.
        type: str
        default: ""
      kluster_environment_grace_days:
        description: How long a build stays once the gateway no longer needs it, for notebooks and personal clusters.
        type: float
        default: 7
      kluster_environment_exclusive:
        description: Whether no other list of environments shares the folder, so that those that leave this list are pruned too.
        type: bool
        default: false
