from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kluster_runtime.spec.units import NEVER, format_time, parse_memory, parse_time

GiB = 2**30


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("4GB", 4_000_000_000),
        ("4gb", 4_000_000_000),
        ("24 GB", 24_000_000_000),
        ("4GiB", 4 * GiB),
        ("64Gi", 64 * GiB),
        ("55.88GiB", 60_000_693_126),
        ("8g", 8 * GiB),
        ("1.5G", 3 * GiB // 2),
        ("500 M", 500 * 2**20),
        ("70e9", 70_000_000_000),
        (70e9, 70_000_000_000),
        (2 * GiB, 2 * GiB),
        ("4\u00a0GiB", 4 * GiB),
    ],
)
def test_memory_is_read_as_typed(typed, size):
    assert parse_memory(typed) == size


@pytest.mark.parametrize("typed", ["12", 4096, "", None, "-4G", "0", "0G", "1,5G", "4 gigs", True])
def test_unclear_memory_is_refused_with_an_example(typed):
    with pytest.raises(ValueError, match="GiB"):
        parse_memory(typed)


@pytest.mark.parametrize(
    ("typed", "seconds"),
    [
        ("00:30:00", 1800),
        ("240:00:00", 864_000),
        ("1-12", 129_600),
        ("1-12:30", 131_400),
        ("2-00:00:00", 172_800),
        ("1h", 3600),
        ("2hr", 7200),
        ("1h30m", 5400),
        ("70m", 4200),
        ("1.5h", 5400),
        ("30 minutes", 1800),
        ("10s", 10),
        ("never", NEVER),
        (timedelta(minutes=2), 120),
    ],
)
def test_time_is_read_as_typed(typed, seconds):
    assert parse_time(typed) == seconds


@pytest.mark.parametrize(
    ("typed", "fix"),
    [("90", "90s, 90m or 90h"), ("10:00", "10m00s or 10h00m"), (43200, "quote"), ("-1h", "30s")],
)
def test_ambiguous_time_is_refused_with_the_fix(typed, fix):
    with pytest.raises(ValueError, match=fix):
        parse_time(typed)


@given(st.integers(0, 3650 * 86_400_000))
def test_a_written_time_reads_back(milliseconds):
    assert parse_time(format_time(milliseconds / 1000)) == pytest.approx(
        milliseconds / 1000, abs=1e-4
    )


@given(st.text("0123456789.:- eEgGiBhms,", max_size=30))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_memory, parse_time):
        try:
            assert parse(text) >= 0
        except ValueError as error:
            assert "write" in str(error)
