"""Imports run one way, the core needs no optional part, and released names stay."""

import ast
import os
import pkgutil
import shutil
import sys
from importlib.util import resolve_name

import pytest

from kluster_runtime.backends import BACKENDS
from kluster_runtime.backends.local import Local

from ..harness import ROOT, Site, kluster, run

PACKAGE = ROOT / "kluster_runtime"
LEAVES = {"errors", "plugins", "private_files", "protocol", "reasons", "release"}
CORE = {
    "gateway": {"control", "scaling", "backends", "spec"},
    "control": {"scaling", "backends", "spec"},
    "scaling": {"spec"},
    "backends": {"spec"},
    "spec": set(),
    "cli": {"client", "gateway", "spec"},
    "client": {"agent", "spec"},
    "agent": set(),
    "reasons": {"spec"},
    **{leaf: set() for leaf in LEAVES - {"reasons"}},
}
OPTIONAL = {"personal": set(CORE), "extras": set(CORE), "arkitekt": {"extras"}}
OPTIONAL["jobqueue"] = {"extras"}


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


def own_imports():
    """Each module's path within the package, with the path of each thing that it imports there."""
    for path in PACKAGE.rglob("*.py"):
        for name in imports(path):
            if name.startswith("kluster_runtime.") and path.name != "__main__.py":
                yield path.relative_to(PACKAGE).with_suffix("").parts, name.split(".")[1:]


def test_each_part_imports_only_what_lies_below_it():
    allowed = CORE | OPTIONAL | {"__init__": {"agent", "client"}}
    for (part, *_), (used, *_) in own_imports():
        assert used in {part, *allowed[part], *(() if part == "agent" else LEAVES)}, (part, used)


def test_no_extra_imports_another():
    for module, used in own_imports():
        assert not module[0] == used[0] == "extras" or module[1] == used[1], module


def test_the_core_imports_no_backend_by_name():
    for module, used in own_imports():
        if module[0] in CORE and used[0] == "backends" and used[1] in BACKENDS:
            # `allocation` is optional itself, and builds on `local`, which is not.
            assert module[:2] == ("backends", used[1]) or (module[1], used[1]) == (
                "allocation",
                "local",
            ), module


def test_the_core_computes_with_every_optional_folder_deleted(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "source" / "kluster_runtime")
    for folder in ("extras", "personal", *(f"backends/{it}" for it in BACKENDS if it != "local")):
        shutil.rmtree(copy / folder)
    there = {"PYTHONPATH": str(copy.parent), "PYTHONSAFEPATH": "1"}
    with Site(tmp_path, env=there) as site:
        assert site.request("GET", "/console/")[0] == 404
        assert "got 5050" in kluster("verify", env=site.user_env() | there).stdout
    alone = kluster("list", env=os.environ | there, check=False)
    assert "has no personal mode" in alone.stderr


@pytest.mark.parametrize(
    "name",
    [
        "arkitekt:create_dask_cluster",
        "arkitekt.fragment:DaskClusterFragment",
        "arkitekt.access:Access",
        "backends.account:OwnAccount",
        "backends.base:Step",
        "backends.batch:write_self_contained",
        "backends.courier:Courier",
        "backends.directives:LongOptions",
        "backends.slices:in_slices",
        "client.discovery:discover",
        "spec.cluster:JobShape",
        "spec.policy:Policy",
    ],
)
def test_released_names_still_import(name):
    assert callable(pkgutil.resolve_name(f"kluster_runtime.{name}"))


def test_a_backend_may_set_and_read_its_members_by_their_released_names():
    class Small:
        largest_step = 7

    class Earlier(Small, Local):
        courier = None

        def __init__(self):
            self.courier = "a transport"

    backend = Earlier()
    assert (backend.largest_batch, backend.transport) == (7, "a transport")
    assert (backend.transport, Local().largest_step) == ("a transport", 1000)


def test_the_agent_needs_only_what_comes_with_distributed():
    assert outside_imports((PACKAGE / "agent").rglob("*.py")) <= {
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
    assert tops <= {"collections", "dataclasses", "kluster_runtime", "math", "typing"}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("kluster_runtime.cli", {"distributed", "aiohttp", "pydantic", "kluster_runtime.gateway"}),
        ("kluster_runtime.gateway.process.daemon", {"distributed", "dask", "graphql"}),
        ("kluster_runtime.extras.workflow.run", {"distributed"}),
        ("kluster_runtime.client.cluster", {"dask_gateway_server", "ansible"}),
    ],
)
def test_heavy_libraries_load_only_where_they_are_used(module, unwanted):
    loaded = run(sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert not unwanted & set(loaded)
