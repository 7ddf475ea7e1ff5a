"""Reads a record's text, also where the first release wrote a value past its own bounds."""

import json
import re
from functools import reduce
from operator import getitem

from pydantic import ValidationError

from ..spec.values import MAX_WORKERS
from .records import ClusterRecord

_LARGEST_SIZE = r"\d{19,}B", "1024PiB"
_SHORTEST_TIME = "0s", "1ms"
# What it wrote, and the nearest that is valid. Anything else is damage, or a newer release's.
_NEAREST: dict[object, tuple[str, object]] = {
    "job_cpu": (r"\d{6,}", MAX_WORKERS),
    "queue": (r".*[:/=].*", None),
    **dict.fromkeys(("memory", "job_mem"), _LARGEST_SIZE),
    **dict.fromkeys(
        ("walltime", "idle_timeout", "lease", "death_timeout", "published_timeout"), _SHORTEST_TIME
    ),
}


def read_record(text: str) -> ClusterRecord:
    try:
        return ClusterRecord.model_validate_json(text)
    except ValidationError as error:
        faults = error.errors()
        if not all(fault["loc"] and fault["loc"][-1] in _NEAREST for fault in faults):
            raise
        data = json.loads(text)
        for fault in faults:
            *path, key = fault["loc"]
            written, nearest = _NEAREST[key]
            if not re.fullmatch(written, str(fault["input"])):
                raise
            reduce(getitem, path, data)[key] = nearest
    return ClusterRecord.model_validate_json(json.dumps(data))
