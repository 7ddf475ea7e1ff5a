import pytest

from .bed import new_bed


@pytest.fixture(scope="module")
def bed():
    with new_bed() as running:
        yield running
