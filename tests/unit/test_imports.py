"""Imports run one way."""

import ast
import sys
from importlib.util import resolve_name

import pytest

from ..harness import ROOT, run

PACKAGE = ROOT / "kluster_runtime"
LEAVES = {"errors", "protocol", "private_files"}
MAY_IMPORT = {
    "gateway": {"control", "scaling", "backends", "spec", *LEAVES},
    "control": {"scaling", "backends", "spec", *LEAVES},
    "scaling": {"spec"},
    "backends": {"spec", *LEAVES},
    "spec": LEAVES,
    "cli": {"client", "agent", "backends", "spec", *LEAVES},
    "client": {"agent", "backends", "spec", *LEAVES},
    "arkitekt": {"client", "spec", *LEAVES},
    "agent": set(),
    **{leaf: set() for leaf in LEAVES},
}


def imports(path):
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def outside_imports(paths):
    tops = {name.partition(".")[0] for path in paths for name in imports(path)}
    return tops - {"kluster_runtime"} - sys.stdlib_module_names


def test_each_part_imports_only_what_lies_below_it():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if part.startswith("__"):
            continue
        allowed = MAY_IMPORT[part] | {part}
        if path == PACKAGE / "cli" / "gateway.py":
            allowed |= {"gateway"}
        used = {name.split(".")[1] for name in imports(path) if name.startswith("kluster_runtime.")}
        assert used <= allowed, path


def test_the_agent_needs_only_what_comes_with_distributed():
    assert outside_imports((PACKAGE / "agent").glob("*.py")) <= {
        "cloudpickle",
        "dask",
        "dask_cuda",  # Only for a group that asks for it.
        "distributed",
        "psutil",
        "tornado",
        "yaml",
    }


def test_the_plan_has_no_clock_and_no_io():
    tops = {
        name.partition(".")[0]
        for path in (PACKAGE / "scaling").glob("*.py")
        for name in imports(path)
    }
    assert tops <= {"collections", "dataclasses", "kluster_runtime", "math"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("kluster_runtime.cli", {"distributed", "aiohttp", "pydantic", "kluster_runtime.gateway"}),
        ("kluster_runtime.gateway.daemon", {"distributed", "dask", "graphql"}),
        ("kluster_runtime.client.cluster", {"dask_gateway_server", "ansible"}),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(module, unwanted):
    loaded = run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert not unwanted & set(loaded)
