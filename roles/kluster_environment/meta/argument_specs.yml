---
argument_specs:
  main:
    short_description: Build the environment that jobs run in
    description:
      - Builds a virtual environment with Dask, in the release and from the wheelhouse of C(kluster_runtime).
      - C(kluster_environment_settings) is the layer of config that makes it the gateway's default.
    options:
      kluster_environment_state:
        description: Whether to build or to remove.
        type: str
        choices: [present, absent]
      kluster_environment_dir:
        description: A folder that compute nodes see under the same path.
        type: path
        required: true
      kluster_environment_name:
        description: The name that specs use, and that of its folder.
        type: str
      kluster_environment_python:
        description: A Python that compute nodes have under the same path. The default is the runtime's.
        type: str
      kluster_environment_packages:
        description: Requirements for pip, beside Dask and Bokeh.
        type: list
        elements: str
