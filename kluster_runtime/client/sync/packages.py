"""What a job must build to have today's packages."""

import secrets
from collections.abc import Mapping
from typing import Any

from ...agent.startup import versions
from ...spec import environments
from ...spec.cluster import Environment, Versions
from ...spec.local_files import with_files_read


def build_request(environment: Mapping[str, Any] | str | None) -> dict[str, Any] | None:
    """The keys to lay over a job's `settings["build"]`, or None if its environment is not built.

    With a new `revision`, the job looks at local projects again.
    """
    if not isinstance(environment, Mapping):
        return None
    read = Environment.parse(with_files_read({"environment": environment})["environment"])
    request = environments.build_request(read, Versions.parse(versions.here()))
    return request and request | {"revision": secrets.token_hex(8)}
