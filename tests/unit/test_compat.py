"""`agent/compat.py` probes Dask's private interfaces, and is the only module that names them."""

import ast
import importlib
import importlib.util
import inspect
import re

import distributed
import pytest
from distributed.shuffle import ShuffleSchedulerPlugin

from kluster_runtime.agent import compat
from kluster_runtime.agent.startup import versions, workdir

from ..harness import ROOT

INTERFACES = sorted({it for feature in compat.FEATURES for it in feature.interfaces})
DASKS_CLASSES = [
    *(distributed.Client, distributed.Scheduler, distributed.Worker, distributed.Nanny),
    *(distributed.Future, ShuffleSchedulerPlugin, compat.Task),
]
SHUFFLE_INTERNALS = re.compile(r"active_shuffles|participating_workers|worker_for|shuffle[-_][bo]")


def probed_again():
    """A second copy of `compat`, which has probed Dask as it is now."""
    spec = importlib.util.find_spec(compat.__name__)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_this_dask_has_every_interface():
    assert [it for it in INTERFACES if not compat.has(it)] == []
    assert compat.notice(compat.FEATURES) == ""


@pytest.mark.parametrize(
    ("method", "fits"),
    [
        (lambda self, key, finish, stimulus_id, extra=None, **kwargs: None, True),
        (lambda self, key, finish, stimulus_id, extra: None, False),
        (lambda self, finish, key, stimulus_id: None, False),
        (lambda self, key, end, stimulus_id: None, False),
        (None, False),
    ],
)
def test_a_changed_signature_turns_off_only_the_features_that_need_it(monkeypatch, method, fits):
    monkeypatch.setattr(distributed.Scheduler, "_transition", method)
    probed = probed_again()
    off = [it for it in probed.FEATURES if not it.is_on]
    assert off == ([] if fits else [probed.DEATHS, probed.MEMORY, probed.REFUSALS])
    told = "has changed Scheduler._transition, so retries after preemption or walltime, moving of"
    assert (told in probed.notice(probed.FEATURES)) != fits


def test_the_notice_can_name_every_feature_within_the_gateways_limit(monkeypatch):
    for feature in compat.IN_JOBS:
        monkeypatch.setattr(feature, "is_on", False)
        monkeypatch.setattr(feature, "missing", [max(INTERFACES, key=len), INTERFACES[0]])
    notice = compat.notice(compat.IN_JOBS)
    assert len(notice) <= 500
    assert [it.name for it in compat.IN_JOBS if it.name not in notice] == []


def test_an_old_dask_does_not_call_folder_imports_off_where_a_run_provides_them(monkeypatch):
    monkeypatch.setattr(versions, "here", lambda: {"dask": "2023.1.0", "python": "3.11"})
    old = probed_again()
    assert old.notice(old.IN_JOBS).endswith("and imports from the client's folder are off")
    monkeypatch.setenv(workdir.VARIABLE, "[]")
    assert old.notice(old.IN_JOBS).endswith("hand_over, and NoWorkerGroup are off")


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def dasks_private_names():
    names = set(re.findall(r"\w+", " ".join(INTERFACES)))
    for kind in DASKS_CLASSES:
        names.update(dir(kind), inspect.unwrap(kind.__init__).__code__.co_names)
    return set(filter(is_private, names))


def private_uses(source, private):
    """The private modules, names and shuffle internals of Dask that this code refers to."""
    nodes = list(ast.walk(ast.parse(source)))
    # A class may have a `self._name` of its own that one of Dask's classes happens to have too.
    own = {it.name for it in nodes if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)}
    own |= {it.attr for it in nodes if isinstance(it, ast.Attribute) and type(it.ctx) is ast.Store}
    for node in nodes:
        match node:
            case ast.Import(names=names) | ast.ImportFrom(names=names, level=0):
                for path in (f"{getattr(node, 'module', '')}.{it.name}".strip(".") for it in names):
                    top, *rest = path.split(".")
                    internal = "shuffle" in rest or any(map(is_private, rest))
                    if top in ("dask", "distributed") and internal:
                        yield path
            case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name) if name in own:
                pass
            case ast.Attribute(attr=name) | ast.keyword(arg=name) | ast.Constant(value=str(name)):
                if name in private or SHUFFLE_INTERNALS.match(name or ""):
                    yield name


@pytest.mark.parametrize(
    "source",
    [
        "from dask._task_spec import Task",
        "import distributed.shuffle",
        "from distributed.client import _MapExpr",
        "scheduler._transition(key)",
        "client._run = other",
        "super()._check_no_workers()",
        "getattr(client, '_periodic_callbacks')",
        "Task(key, f, _data_producer=True)",
        "plugin.active_shuffles",
    ],
)
def test_the_search_finds_each_way_to_name_a_private_interface(source):
    assert list(private_uses(source, dasks_private_names()))


def modules_near_dask():
    """The modules but `compat` that run in a job, or that import Dask's distributed part."""
    for path in sorted((ROOT / "kluster_runtime").rglob("*.py")):
        near = re.search(r"^\s*(from|import) (distributed|dask\._)", path.read_text(), re.MULTILINE)
        if (near or path.is_relative_to(ROOT / "kluster_runtime/agent")) and path.stem != "compat":
            yield path


def test_no_other_module_names_a_private_interface():
    private = dasks_private_names()
    found = {str(it): list(private_uses(it.read_text(), private)) for it in modules_near_dask()}
    assert {path: names for path, names in found.items() if names} == {}


def test_no_other_module_overrides_a_private_method():
    overrides = []
    for path in modules_near_dask():
        parts = path.relative_to(ROOT).with_suffix("").parts
        module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if kind.__module__ == module.__name__:
                bases = [it for it in kind.__mro__ if re.match(r"dask\.|distrib", it.__module__)]
                methods = [name for name, it in vars(kind).items() if inspect.isfunction(it)]
                for name in filter(is_private, methods):
                    overrides += [(kind, name) for base in bases if name in vars(base)]
    assert overrides == []
