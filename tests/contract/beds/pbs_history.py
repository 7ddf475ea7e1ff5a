from functools import partial

import pytest

from . import pbs

SHOWN = "pbs-history-stand-in"
MARKS = pytest.mark.slow

opened = partial(pbs.opened, history=True)
