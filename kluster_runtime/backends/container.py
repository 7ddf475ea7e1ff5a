"""Runs a job's command in an image, through Apptainer."""

import shlex
from pathlib import Path

from ..spec.vendors import ALL_MASKS, VENDORS
from .base import Step

# An image's own variables would win over the job's.
_PREPARE = """\
command -v apptainer >/dev/null || {{
  echo "kluster: $HOSTNAME has no apptainer to run the image; load its module in setup" >&2
  exit 127
}}
for name in {kept}; do
  [ -z "${{!name+set}}" ] || export "APPTAINERENV_$name=${{!name}}"
done
export PYTHONNOUSERSITE=1"""


def preparation(step: Step) -> str:
    """Lines of bash. The host's Python packages stay out of the image."""
    lines = _PREPARE.format(kept=" ".join(dict.fromkeys([*ALL_MASKS, *step.shape.env])))
    return lines if "PYTHONPATH" in step.shape.env else f"{lines}\nunset PYTHONPATH"


def wrapper(step: Step) -> tuple[list[str], str]:
    """The words before the image, and the image as Apptainer names it."""
    gpu_flag = [VENDORS[step.shape.gpu_vendor].container_flag] if step.shape.gpus else []
    words = [*exec_words(step.folder), *gpu_flag]
    return list(map(shlex.quote, words)), image_name(str(step.image))


def exec_words(folder: Path) -> list[str]:
    # A mount is a line of CSV.
    path = str(folder).replace('"', '""')
    mount = f'type=bind,"source={path}","destination={path}"'
    return ["apptainer", "exec", "--no-eval", "--no-privs", "--mount", mount]


def image_name(image: str) -> str:
    is_file = image.startswith(("/", "~/")) or image.endswith(".sif")
    return image if is_file or "://" in image else f"docker://{image}"
