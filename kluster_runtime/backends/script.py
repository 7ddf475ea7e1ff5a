"""The bash script of a job, and the two files that it sources."""

import shlex
from collections.abc import Mapping, Sequence

from . import container
from .base import Step

# The trap fires for the lines of the setup file, and not for those of the files that it sources.
# A line is shown as it was typed, so the values of its variables stay out of the log.
# The last line tells the agent that setup has chosen a folder, which may be the one it began in.
SETUP = """\
mapfile -t kluster_setup <{setup}
kluster_began=$PWD OLDPWD=
trap 'status=$? line=$LINENO; if [ ${{#BASH_SOURCE[@]}} -le 2 ]; then trap - EXIT
  [ ${{#BASH_SOURCE[@]}} = 2 ] && line=": ${{kluster_setup[line - 1]}}" || line=
  echo "kluster: a line of setup failed with status $status$line" >&2; exit $status; fi' ERR
trap 'echo "kluster: setup ended the job with status $?: $BASH_COMMAND" >&2' EXIT
source {setup}
trap - ERR EXIT
[ "$PWD" = "$kluster_began" -a "${{OLDPWD-}}" != "$PWD" ] || export KLUSTER_STAYS=1
"""
_NO_PYTHON = """\
command -v {python} >/dev/null || {{
  echo "kluster: $HOSTNAME cannot see" {python} "(put the environment on a shared path)" >&2
  exit 127
}}"""


def job_script(step: Step, directives: Sequence[str], index: str) -> bytes:
    """`index` is the shell's expression for the job's place in its step.

    Users' lines stay in files of their own, where no batch system looks for directives.
    """
    shape, folder = step.shape, step.folder
    # `module` and variables like $SCRATCH come from the login profile, which resets PATH.
    login = bool(shape.setup or shape.local_directory or "$" in (shape.working_directory or ""))
    path = shlex.quote(step.account.env["PATH"])
    python = _path(step.command[0])
    ready = _NO_PYTHON.format(python=python)
    if step.image:
        words, image = container.wrapper(step)
        ready, python = container.preparation(step), " ".join([*words, _path(image), python])
    lines = [
        "#!/bin/bash -l" if login else "#!/bin/bash",
        *directives,
        f'kluster_job="{step.name}.{index}"',
        "export KLUSTER_JOB_START=$(($(date +%s) - SECONDS))",
        f'chmod 600 {shlex.quote(str(folder))}/"$kluster_job.log"',
        f'export PATH="$PATH":{path}' if login else None,
        "cd 2>/dev/null",
        f"source {shlex.quote(str(folder / step.env_file))} || exit",
        SETUP.format(setup=shlex.quote(str(folder / step.setup_file))) if shape.setup else None,
        ready,
        f'exec {python} {" ".join(map(_word, step.command[1:]))} "$kluster_job"\n',
    ]
    return "\n".join(line for line in lines if line).encode()


def _word(text: str) -> str:
    """On one line: sbatch looks at every line of a script that starts with #."""
    return shlex.quote(text).replace("\n", "'$'\\n''")


def _path(text: str) -> str:
    return f"~/{shlex.quote(text[2:])}" if text[:2] == "~/" else shlex.quote(text)


def env_file(env: Mapping[str, str]) -> bytes:
    return "".join(f"export {key}={shlex.quote(value)}\n" for key, value in env.items()).encode()


def setup_file(lines: Sequence[str]) -> bytes:
    # `true` keeps a last line like `[ -f x ] && source x` from counting as a failure.
    return "\n".join([*lines, "", "true\n"]).encode()
