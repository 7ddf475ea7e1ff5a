"""The table and the chart of `make bench`."""

import json
import runpy

from ..harness import ROOT


def test_each_ratio_is_of_medians_and_is_judged_in_its_own_direction(tmp_path, capsys):
    runs = {
        "first": {"Kluster": [1, 2, 9], "Dask Gateway": [3, 3, 50]},
        "tasks": {"Kluster": [1100], "Dask Gateway": [1000]},
        "submits": {"Kluster": [1]},
    }
    (tmp_path / "speed.json").write_text(json.dumps({"setting": "Made up.", "runs": runs}))
    runpy.run_path(str(ROOT / "benchmarks" / "results.py"))["show"](tmp_path / "speed.json")
    first, submits, tasks = (it.split(" | ") for it in capsys.readouterr().out.splitlines()[4:])
    assert (first[1], first[4:]) == ("2.00 s (1.00 to 9.00)", ["0.67", "at most 0.5", "no |"])
    assert submits[-2:] == ["at most 1", "yes |"]
    assert tasks[4:] == ["1.10", "at least 0.9", "yes |"]
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")
