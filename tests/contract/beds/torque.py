from functools import partial

import pytest

from . import pbs

SHOWN = "torque-stand-in"
MARKS = pytest.mark.slow

opened = partial(pbs.opened, torque=True)
