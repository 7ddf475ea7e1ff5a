PYTHON ?= python3
# The release that the roles install, so that clients in .venv match their clusters.
DASK := $(shell sed -n 's/^kluster_runtime_dask_version: "\(.*\)"/\1/p' roles/kluster_runtime/defaults/main.yml)
PINS := dask==$(DASK) distributed==$(DASK)
LOCK := roles/kluster_runtime/files/requirements.txt
BIN := .venv/bin
PLAYBOOK := ANSIBLE_CONFIG=ansible.cfg $(BIN)/ansible-playbook -i inventories/local
# Jobs run in .venv, so a package installed there is on the workers too.
IN_VENV := {kluster_gateway_config: {defaults: {environment: {python: "{{ ansible_playbook_python }}"}}}}

export PATH := $(CURDIR)/$(BIN):$(PATH)
export LC_ALL := C.UTF-8
# uv writes no bytecode, so Python must keep what it compiles at a module's first import.
unexport PYTHONDONTWRITEBYTECODE

# Processes that run tests side by side. 0 runs them in pytest's own.
WORKERS ?= auto
PYTEST = $(BIN)/pytest --numprocesses=$(WORKERS) --dist=loadgroup --no-loadscope-reorder
MOLECULE := tests/deploy/test_molecule.py

.PHONY: up down test test-quick test-full test-gpu test-contract bench lint lock wheelhouse

# Ansible uses one core, so another compiles what the first computation imports meanwhile.
up: .venv/deploy.done
	@$(BIN)/python -c 'from kluster_runtime import Cluster; import numpy, rich.progress' >/dev/null 2>&1 &
	@$(PLAYBOOK) playbooks/site.yml --skip-tags verify -e '$(IN_VENV)' $(if $(PORT),-e kluster_gateway_port=$(PORT)) </dev/null \
	  || { echo "make up failed for the reason above. If the port is taken, choose another: make up PORT=8001"; exit 1; }
	$(BIN)/python examples/first_cluster.py

down: .venv/deploy.done
	$(PLAYBOOK) playbooks/uninstall.yml $(if $(PURGE),-e kluster_gateway_purge=true) </dev/null

test: .venv/dev.done
	$(PYTEST) -m "not slow and not gpu"

# Of the backends' tests, only those that start no job. Back pressure's tests wait for a minute.
test-quick: .venv/dev.done
	$(PYTEST) -m "not slow and not gpu" tests/unit tests/batch/*_text.py \
	  --ignore=tests/unit/test_back_pressure.py \
	  tests/live/test_clusters.py::test_a_group_grows_from_zero_and_returns_losing_no_result

# Slow tests load the machine more, and Molecule's hosts need all of it.
test-full: WORKERS = 2
test-full: .venv/dev.done .venv/full.done
	$(PYTEST) -m "not gpu" --ignore=$(MOLECULE); status=$$?; $(BIN)/pytest $(MOLECULE) && exit $$status

test-gpu: .venv/dev.done
	$(BIN)/pytest -m gpu tests/live/test_real_gpu.py

# Submits real jobs as you. See docs/admins/test-your-batch-system.md.
test-contract: export KLUSTER_CONTRACT = $(or $(BACKEND),$(error name one, as in BACKEND=pbs))
test-contract: export KLUSTER_CONTRACT_BED = $(BED)
test-contract: .venv/dev.done
	$(BIN)/pytest tests/contract

# Starts a test Slurm, so it needs root. See docs/reference/measurements.md.
bench: .venv/bench.done
	$(BIN)/python benchmarks/speed.py $(ARGS)

lint: .venv/dev.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/ansible-lint --offline </dev/null

# Renews every pin. `make lock UPGRADE=` changes only what pyproject.toml or Dask's release asks for.
UPGRADE ?= --upgrade
lock: | .venv/deploy.done
	printf '%s\n' $(PINS) | $(BIN)/uv pip compile --quiet --system-certs --universal --python-version=3.11 \
	  --generate-hashes --no-strip-extras --custom-compile-command='make lock' $(UPGRADE) \
	  --output-file=$(LOCK) --group=roles pyproject.toml - >/dev/null

# For hosts with no route out. Run it on their architecture. FOR_PYTHON=3.13 if theirs is another Python.
WHEELHOUSE ?= dist/wheelhouse
FETCH = $(BIN)/python -m pip --quiet $(if $(FOR_PYTHON),download --only-binary=:all: --python-version=$(FOR_PYTHON) --dest,wheel --wheel-dir) $(WHEELHOUSE)
# pip would read the lock's markers for its own Python.
define PINS_FOR_PYTHON
import platform, re, sys
from pip._vendor.packaging.markers import Marker
python = {"python_full_version": "$(FOR_PYTHON)" or platform.python_version()}
for pin, marker in re.findall(r"(?m)^(\w\S*) (?:; (.*) )?\\$$", sys.stdin.read()):
    if not marker or Marker(marker).evaluate(python):
        print(pin)
endef
export PINS_FOR_PYTHON
wheelhouse: | $(BIN)/pip
	$(FETCH) --no-deps $$($(BIN)/python -c "$$PINS_FOR_PYTHON" <$(LOCK))
	$(if $(PACKAGES),$(FETCH) $(PACKAGES))

$(BIN)/python:
	@$(PYTHON) -c 'import ensurepip, tomllib' 2>/dev/null \
	  || { echo "Kluster needs Python 3.11 or later, with venv. Name one: make PYTHON=python3.12 ..."; exit 1; }
	$(PYTHON) -m venv --without-pip .venv

$(BIN)/pip: | $(BIN)/python
	$(BIN)/python -m ensurepip --default-pip >/dev/null

# The benchmark times imports, so its modules are compiled beforehand.
.venv/%.done: pyproject.toml $(LOCK) roles/kluster_runtime/defaults/main.yml | $(BIN)/python
	$(BIN)/python plugins/module_utils/kluster_installer.py --lock=$(LOCK) $(if $(filter bench,$*),--compile) -- .venv '--editable .[$*]' $(PINS)
	$(if $(filter dev,$*),install tests/testbed/molecule.sh $(BIN)/molecule)
	touch $@
