"""Under `kluster run`, tasks find the command's files and modules as the command does."""

import json
import os
import sys
from contextlib import suppress

VARIABLE = "KLUSTER_WORKDIR"
"""JSON: the command's working folder, and then those that it imports from."""


def enter_workdir() -> None:
    """A node that does not see those folders goes on without them."""
    if folders := json.loads(os.environ.get(VARIABLE, "[]")):
        # At the end, so that they shadow nothing in the environment.
        sys.path.extend(folders)
        with suppress(OSError):
            os.chdir(folders[0])
