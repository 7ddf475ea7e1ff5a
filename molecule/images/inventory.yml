---
kluster_gateway:
  hosts:
    localhost:
kluster_image:
  hosts:
    localhost:
kluster_environment:
  hosts:
    localhost:

all:
  vars:
    ansible_connection: local
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    site: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/site"
    kluster_runtime_dir: "{{ site }}/runtime"
    kluster_runtime_python: "{{ ansible_playbook_python }}"
    kluster_runtime_wheelhouse: "{{ site }}/wheelhouse"
    kluster_gateway_service: process
    kluster_gateway_port: 18432
    kluster_gateway_config_dir: "{{ site }}/config"
    kluster_gateway_state_dir: "{{ site }}/state"

    kluster_image_dir: "{{ site }}/build"
    kluster_image_base: localhost/base
    kluster_image_rocm_base: localhost/base
    kluster_image_python_version: "{{ ansible_playbook_python | realpath | regex_search('3[.][0-9]+$') }}"
    kluster_image_build_options: [--network=none, --ulimit=nofile=4096, --ulimit=nproc=4096]
    kluster_image_sif_dir: "{{ site }}/shared"
    kluster_image_sif_options: [--mksquashfs-args=-noD -noF]
    kluster_image_packages: []
    kluster_image_images:
      - name: cpu
        # These jobs are root's. Apptainer would ask for every capability, which root in a container lacks.
        env: &plain {APPTAINER_NO_PRIVS: "1"}
      - name: cuda
        env: *plain
        # The default, less 1.8 GB of CUDA's libraries.
        gpu_packages: &cupy [cupy-cuda12x]
        dashboard: false
      - name: rocm
        env: *plain
        dashboard: false
        # Like AMD's base, this one then has pip and no ensurepip.
        prepare:
          - python3 -m zipfile -e /usr/share/python-wheels/pip-*.whl /usr/lib/python3/dist-packages
          - rm -r /usr/lib/python3.*/ensurepip
      - name: gateway

    kluster_environment_dir: "{{ site }}/shared"
    kluster_environment_packages: []
    kluster_environment_default: ""
    kluster_environment_scheduler: light
    kluster_environment_environments:
      - {name: nvidia, flavour: cuda, gpu_packages: *cupy, dashboard: false}
      - {name: amd, flavour: rocm, setup: [export ROCM_PATH=/apps/rocm], dashboard: false}
      - {name: light, flavour: scheduler}
