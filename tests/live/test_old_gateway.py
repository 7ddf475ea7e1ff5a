"""This release's client, with a gateway of the last release."""

import pytest

from kluster_runtime import SpecError

from ..harness import Site
from .test_upgrade import installed, last_release  # noqa: F401


def test_a_key_that_it_lacks_is_put_down_to_its_release(tmp_path, installed):  # noqa: F811
    with Site(tmp_path, env={"PYTHONPATH": ""}, python=installed.python) as site:
        mode, spec = site.api().mode, {"environment": {"sync": True}}
        for call in (mode.validate, lambda it: mode.create(it, leased=False)):
            with pytest.raises(SpecError, match=r"environment\.sync: .*\n.* an earlier release"):
                call(spec)
