#!/bin/sh
# Installed as .venv/bin/molecule. Molecule finds Ansible and pytest only through PATH.
bin=$(cd "$(dirname "$0")" && pwd)
PATH=$bin:$PATH LC_ALL=C.UTF-8 exec "$bin/python" -P -m molecule "$@"
