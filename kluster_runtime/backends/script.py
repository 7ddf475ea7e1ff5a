"""The bash script of a job, the two files that it sources, and running it in Apptainer."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..spec.cluster import JobShape
from ..spec.gpus import ALL_MASKS, VENDORS
from .base import JobBatch

# The job ends at a failed line of the setup file, and not at one of a file that it sources.
# The last line tells the agent that setup has chosen a folder, which may be the one it began in.
SETUP = """\
kluster_began=$PWD OLDPWD= kluster_shell=$BASHPID
kluster_fail() {{
  [ $BASHPID != $kluster_shell ] ||
    echo "kluster: a line of setup failed with status $1${{2:+: ${{kluster_setup[$2]-}}}}" >&2
  builtin exit $1
}}
exit() {{ kluster_fail "${{1-$?}}" "${{BASH_LINENO[-3]}}"; }}
trap 'kluster_status=$? kluster_line=$LINENO; case ${{#BASH_SOURCE[@]}} in
  1) kluster_fail $kluster_status ;; 2) kluster_fail $kluster_status $kluster_line; esac' ERR
source {setup}
trap - ERR
unset -f exit
[ "$PWD" = "$kluster_began" -a "${{OLDPWD-}}" != "$PWD" ] || export KLUSTER_STAYS=1
"""
# From here on, a line may hold a secret: an assigned or quoted text, a URL, or a telling option.
_MAYBE_SECRET = re.compile(
    r"""(?<=\w=)(?!"?\$).+|(?<=\s)(['"](?!\$)|[^\s$]*:|-\S*(token|pass|secret|key|auth)).*""", re.I
)
_NO_PYTHON = """\
command -v {python} >/dev/null || {{
  echo "kluster: $HOSTNAME cannot see" {python} "(put the environment on a shared path)" >&2
  exit 127
}}"""
# An image's own variables would win over the job's.
_PREPARE_IMAGE = """\
command -v apptainer >/dev/null || {{
  echo "kluster: $HOSTNAME has no apptainer to run the image; load its module in setup" >&2
  exit 127
}}
for name in {kept}; do
  [ -z "${{!name+set}}" ] || export "APPTAINERENV_$name=${{!name}}"
done
export PYTHONNOUSERSITE=1"""
# The warnings go to all of a job's processes, so the command and its children ignore them.
_WARNINGS_AS_SIGTERM = """\
trap '' {warnings}
{command} &
kluster_pid=$!
trap 'kill -TERM $kluster_pid' TERM {warnings}
until wait $kluster_pid; kluster_status=$?; ! kill -0 $kluster_pid 2>/dev/null; do :; done
exit $kluster_status"""


def needs_login(shape: JobShape) -> bool:
    """`module` and variables like $SCRATCH come from the login profile, so some jobs need that."""
    return bool(shape.setup or shape.local_directory or "$" in (shape.working_directory or ""))


def interpreter(shape: JobShape) -> str:
    return "/bin/bash -l" if needs_login(shape) else "/bin/bash"


@dataclass(frozen=True)
class Sandbox:
    """For a job whose system brings it its files, keeps its log, and starts it in its image."""

    folder: str
    """The shell's expression for the folder that stands in for the batch's."""
    find_python: str
    """Lines that end the job, or leave a Python that it can run in `$kluster_python`."""


def job_script(
    batch: JobBatch,
    directives: Sequence[str],
    index: str,
    *,
    warnings: Sequence[str] = (),
    sandbox: Sandbox | None = None,
) -> bytes:
    """Write a job's script. `index` is the shell's expression for the job's place in its batch.

    `warnings` names the signals by which the system announces a job's end, if not by SIGTERM.
    Users' lines stay in files of their own, where no batch system looks for directives.
    """
    shape, folder = batch.shape, batch.folder

    def in_job(word: str) -> str:
        if sandbox and word.startswith(f"{folder}/"):
            return f"{sandbox.folder}/{_quote(word.removeprefix(f'{folder}/'))}"
        return _quote(word)

    shell = "/bin/bash" if sandbox and batch.image else interpreter(shape)
    login = shell.endswith("-l")  # Its profile resets PATH.
    path = shlex.quote(batch.account.env["PATH"])
    python = _quote_path(batch.command[0])
    ready = _NO_PYTHON.format(python=python)
    in_apptainer = batch.image and not sandbox
    if sandbox:
        python, ready = '"$kluster_python"', f"kluster_python={python}\n{sandbox.find_python}"
    elif batch.image:
        gpu_flag = [VENDORS[shape.gpu_vendor].container_flag] if shape.gpus else []
        apptainer = shlex.join([*apptainer_exec(folder), *gpu_flag])
        python = f"{apptainer} {_quote_path(image_name(batch.image))} {python}"
        ready = _PREPARE_IMAGE.format(kept=" ".join(dict.fromkeys([*ALL_MASKS, *shape.env])))
    command = f'{python} {" ".join(map(in_job, batch.command[1:]))} "$kluster_job"'
    run = f"exec {command}"
    if warnings:
        run = _WARNINGS_AS_SIGTERM.format(command=command, warnings=" ".join(warnings))
    lines = [
        f"#!{shell}",
        *directives,
        f'kluster_job="{batch.name}.{index}"',
        "export KLUSTER_JOB_START=$(($(date +%s) - SECONDS))",
        None if sandbox else f'chmod 600 {shlex.quote(str(folder))}/"$kluster_job.log"',
        f'export PATH="$PATH":{path}' if login else None,
        None if sandbox else "cd 2>/dev/null",
        f"source {in_job(str(folder / batch.env_file))} || exit",
        SETUP.format(setup=in_job(str(folder / batch.setup_file))) if shape.setup else None,
        ready,
        # The host's Python packages stay out of an image.
        "unset PYTHONPATH" if in_apptainer and "PYTHONPATH" not in shape.env else None,
        f"{run}\n",
    ]
    return "\n".join(line for line in lines if line).encode()


def _quote(text: str) -> str:
    """Quote a word on one line: sbatch looks at every line of a script that starts with #."""
    return shlex.quote(text).replace("\n", "'$'\\n''")


def _quote_path(text: str) -> str:
    return f"~/{shlex.quote(text[2:])}" if text[:2] == "~/" else shlex.quote(text)


def env_file(env: Mapping[str, str]) -> bytes:
    return "".join(f"export {key}={shlex.quote(value)}\n" for key, value in env.items()).encode()


def setup_file(lines: Sequence[str]) -> bytes:
    """Write the user's setup lines, after an array of how to show each line should it fail."""
    # `true` keeps a last line like `[ -f x ] && source x` from counting as a failure.
    text = "\n".join([*lines, "", "true\n"])
    shown = (_MAYBE_SECRET.sub("...", line.strip())[:200] for line in ["", *text.split("\n")])
    return f"kluster_setup=({shlex.join(shown)}); {text}".encode()


def apptainer_exec(folder: Path) -> list[str]:
    # A mount is a line of CSV.
    path = str(folder).replace('"', '""')
    mount = f'type=bind,"source={path}","destination={path}"'
    return ["apptainer", "exec", "--no-eval", "--no-privs", "--mount", mount]


def image_name(image: str) -> str:
    is_file = image.startswith(("/", "~/")) or image.endswith(".sif")
    return image if is_file or "://" in image else f"docker://{image}"
