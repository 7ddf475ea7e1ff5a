"""A job's script. It starts in a folder of HTCondor's, to which its files have been brought."""

import os
import shlex
import sys
from importlib.util import find_spec

from ..account import variables
from ..base import JobBatch
from ..script import Sandbox, job_script
from . import directives

PYTHON_COPY = "python.tar"
"""Empty until a job has found that its node cannot see our Python."""
NO_PYTHON = 97
"""That job's exit status, for which HTCondor holds it."""

_SANDBOX = "KLUSTER_SANDBOX"  # As in agent/startup/workdir.py.
# Each of Dask's threads would start one for each core. A user's own values are set again later.
_THREADS = "MKL_NUM_THREADS OMP_NUM_THREADS OPENBLAS_NUM_THREADS"
_NOT_IN_AN_IMAGE = ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONHOME", "PYTHONPATH")
_OPENING = """\
exec 2>&1
export {variable}=${{_CONDOR_SCRATCH_DIR:-$PWD}}
kluster_files=${variable}/.kluster
cd "${variable}" && mkdir -m 700 .kluster && mv -- {files} .kluster || exit
unset {threads}
source .kluster/{inherited} || exit
if ! [ -d "$HOME" -a -w "$HOME" ]; then
  export HOME=${variable}
  unset XDG_{{CACHE,CONFIG,DATA,STATE}}_HOME XDG_RUNTIME_DIR
fi"""
# A pool need not set a mask. To a job with no GPUs, it gives the one numbered 10000.
_GPUS = """\
kluster_gpus=${CUDA_VISIBLE_DEVICES:-${_CONDOR_AssignedGPUs//CUDA/}}
[ -z "$kluster_gpus" ] || export CUDA_VISIBLE_DEVICES=${kluster_gpus/#10000/}
unset GPU_DEVICE_ORDINAL"""
_GIVEN_PYTHON = """\
command -v "$kluster_python" >/dev/null || {{
  echo "kluster: $HOSTNAME cannot see $kluster_python{remedy}"
  exit 127
}}"""
_USE_ANOTHER = "; set environment to an image, or to a Python that the pool's machines have"
_NAME_THE_IMAGES = " in the image; give the path of its Python as environment.python"
_OUR_PYTHON = """\
if ! [ -x "$kluster_python" -a -r {dask} ]; then
  [ -s "$kluster_files/{copy}" ] || {{
    echo "kluster: $HOSTNAME cannot see $kluster_python with its packages, and needs a copy"
    exit {status}
  }}
  tar -xzf "$kluster_files/{copy}" -C "$kluster_files" && source "$kluster_files/python/enter" &&
    "$kluster_python" -c 'import ssl' || {{
    echo "kluster: a copy of your Python does not run on $HOSTNAME{remedy}"
    exit 127
  }}
fi
rm -f "$kluster_files/{copy}\""""


def files(batch: JobBatch) -> tuple[dict[str, bytes], list[str]]:
    """The files to write for a batch, and the names of all that its jobs are sent."""
    inherited = f"inherited.{batch.env_file}"
    written = {inherited: _inherited(batch)}
    inputs = [batch.env_file, batch.setup_file, inherited, *batch.files]
    find_python = _GIVEN_PYTHON.format(remedy=_NAME_THE_IMAGES if batch.image else _USE_ANOTHER)
    is_ours = batch.command[0] == sys.executable and batch.account.uid == os.getuid()
    if is_ours and batch.files and not batch.image:  # The doctor's trials need no copy.
        dask = find_spec("distributed")
        find_python = _OUR_PYTHON.format(
            dask=shlex.quote(dask.origin if dask and dask.origin else sys.executable),
            copy=PYTHON_COPY,
            status=NO_PYTHON,
            remedy=_USE_ANOTHER,
        )
        inputs.append(PYTHON_COPY)
        written |= {} if (batch.folder / PYTHON_COPY).exists() else {PYTHON_COPY: b""}
    moved = shlex.join([*inputs, batch.script.name])
    opening = [
        _OPENING.format(variable=_SANDBOX, files=moved, threads=_THREADS, inherited=inherited),
        _GPUS,
    ]
    sends = "transfer_input_files" in dict(directives.parse(batch.shape.directives))
    if sends and not batch.shape.working_directory:  # Tasks find those files on every machine.
        opening += ["export KLUSTER_STAYS=1"]
    if not batch.image:
        opening += [f"shopt -q login_shell || export PATH={shlex.quote(batch.account.env['PATH'])}"]
    script = job_script(batch, opening, "$1", sandbox=Sandbox('"$kluster_files"', find_python))
    return written | {batch.script.name: script}, inputs


def _inherited(batch: JobBatch) -> bytes:
    """The submitter's variables. Those of HTCondor, such as a credential's path, come first."""
    lines = [
        f'[ "${{{name}+set}}" ] || export {name}={shlex.quote(value)}\n'
        for name, value in variables.for_job(batch.account.env).items()
        if not (batch.image and name in _NOT_IN_AN_IMAGE)
    ]
    return "".join([*lines, "true\n"]).encode()
