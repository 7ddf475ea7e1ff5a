---
namespace: kluster
name: dask
version: 0.1.0
readme: README.md
repository: "" # It has no public address.
description: A Dask cluster for every user and app of an HPC site
authors:
  - The Kluster developers
license:
  - BSD-3-Clause
tags:
  - infrastructure
  - dask
  - hpc
  - slurm
  - htcondor
  - gridengine
  - lsf
# The runtime's source travels in the collection, and kluster_runtime installs it from there.
build_ignore:
  - ".*"
  - "*.png"
  - "*.tar.gz"
  - "*__pycache__"
  - Makefile
  - ansible.cfg
  - benchmarks
  - dist
  - molecule
  - tests
