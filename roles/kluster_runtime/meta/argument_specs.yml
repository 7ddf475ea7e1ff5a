---
argument_specs:
  main:
    short_description: Install the kluster command and library
    description:
      - Installs the copy of Kluster that came with this role, beside the earlier releases, and switches the link C(venv) to it.
      - While a gateway runs from that folder, the switch is left to C(kluster_gateway).
      - Its dependencies get the versions and the hashes of Kluster's lock. uv fetches them, from where the host's pip would.
      - The other roles bring this one, and find the command at C(kluster_runtime_command).
    options:
      kluster_runtime_state:
        description: Whether to install or to remove.
        type: str
        default: present
        choices: [present, absent]
      kluster_runtime_dir:
        description: The folder that gets C(releases), and the link C(venv) to the one in use.
        type: path
        default: /opt/kluster
      kluster_runtime_python:
        description:
          - A Python of 3.11 or later, with venv.
          - The default is the system's, which root installs if it is missing.
        type: str
        default: "{{ __kluster_runtime_system.python }}"
      kluster_runtime_dask_version:
        description: The release of dask and distributed, in quotes.
        type: str
        default: "2026.7.1"
      kluster_runtime_packages:
        description: More requirements, written as for pip.
        type: list
        elements: str
        default: []
      kluster_runtime_wheelhouse:
        description: A folder of wheels on the host, from C(make wheelhouse). With it, no index is asked.
        type: str
        default: ""
      kluster_runtime_compile:
        description:
          - Whether to copy every module from uv's cache, and write its bytecode, while installing.
          - Turn it off only if all who use the runtime can write to it. Files are then hard links, and Python compiles a module at its first import.
        type: bool
        default: true
      kluster_runtime_keep_previous:
        description:
          - Whether the release that is replaced stays, for C(rollback.yml). A gateway's always does.
        type: bool
        default: true
      kluster_runtime_own_variables:
        description: Variables of your own whose names are nearly those of a role's, so that they are not refused as misspelt.
        type: list
        elements: str
        default: []
  put_back:
    short_description: Switch the link back to an earlier release
    options:
      kluster_runtime_back_to:
        description: That release, as C(kluster_gateway_release) names it. Empty for the one before the last switch.
        type: str
        default: ""
  source:
    short_description: Send Kluster's source to the host, and install nothing
    description:
      - Sets C(kluster_runtime_source_digest), which changes when the source does.
    options:
      kluster_runtime_source_archive:
        description: The file to write, which pip can install.
        type: path
        required: true
