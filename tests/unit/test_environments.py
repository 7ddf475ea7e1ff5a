import pytest

from kluster_runtime import SpecError
from kluster_runtime.agent.startup.versions import client_refusal

from .test_spec import in_effect

NEW, OLD = {"dask": "2026.7.1", "python": "3.11"}, {"dask": "2025.5.0", "python": "3.11"}


def offer(versions, vendor=None):
    known = {"dask": versions["dask"], "python_version": versions["python"]}
    return {"python": "/apps/python", "gpu_vendor": vendor, **known}


SITE = {
    "defaults": {"environment": "cpu"},
    "environments": {
        "cuda": offer(NEW, "nvidia"),
        "rocm": offer(NEW, "amd"),
        "cpu": offer(NEW),
        "old": offer(OLD),
    },
}
GROUPS = {"a": {}, "n": {"gpus": 1}, "r": {"gpus": 1, "gpu_vendor": "amd"}}


def chosen(**keys):
    spec = in_effect(SITE, **keys)
    return [it["environment"] for it in (spec["scheduler"], *spec["groups"].values())]


def test_the_site_picks_by_the_clients_versions_and_the_groups_vendor():
    assert chosen(client=NEW, groups=GROUPS) == ["cpu", "cpu", "cuda", "rocm"]
    assert chosen(client=OLD, groups=GROUPS) == ["old"] * 4
    assert chosen(client={"dask": "2025.05", "python": "3.11.9"}) == ["old"] * 2
    assert chosen(client=NEW | {"python": "3.13"}) == ["cpu"] * 2


def test_what_the_spec_names_holds_and_the_rest_follows_it():
    assert chosen(client=NEW, environment="old", groups=GROUPS) == ["old"] * 4
    assert chosen(client=NEW, groups={"a": {"environment": "old"}, "b": {}}) == ["old"] * 3
    group = in_effect(SITE, groups={"r": {"gpus": 1, "environment": "rocm"}})["groups"]["r"]
    assert group["gpu_vendor"] == "amd"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"scheduler": {"environment": "cpu"}, "groups": {"a": {"environment": "old"}}},
            "groups.a.environment: has Dask 2025.5.0 on Python 3.11, and that of the scheduler",
        ),
        ({"gpus": 1, "gpu_vendor": "amd", "environment": "cuda"}, "'cuda' is for nvidia"),
        ({"gpus": 1, "gpu_vendor": "intel"}, "must be nvidia or amd"),
        ({"environment": {"dask": "2022.12.1"}}, "the oldest that runs is 2023.1.0"),
        ({"environment": {"dask": "latest"}}, "not a Dask release"),
        ({"environment": {"packages": ["numpy"]}}, "add dask: VERSION"),
        ({"environment": {"python": "3.12"}}, "is a version"),
        ({"environment": {"dask": "2026.7.1", "packages": ["--index-url=x"]}}, "not a package"),
        ({"environment": {"dask": "2026.7.1", "packages": ["a\n-r x"]}}, "not a package"),
        ({"environment": {"image": "--bind=/"}}, "not an image"),
        ({"gpus": 2, "dask_cuda": True}, "one GPU each"),
        ({"gpus": 1, "dask_cuda": {"rmm_pool": "1GB"}}, "rmm_pool_size"),
    ],
)
def test_what_cannot_work_is_refused(keys, message):
    with pytest.raises(SpecError, match=message):
        in_effect(SITE, **keys)


def test_the_scheduler_gets_what_leads_a_group_to_their_environment():
    def scheduler(environment, **keys):
        env = {"UV_INDEX": "a", "TOKEN": "b", "OTHER": "c"}
        spec = in_effect(SITE, environment=environment, setup="module load x", env=env, **keys)
        return spec["scheduler"]["setup"], sorted(spec["scheduler"]["env"])

    built = NEW | {"requirements": {"lines": ["-f https://${TOKEN}@a.invalid"]}}
    assert scheduler(built) == ([], ["TOKEN", "UV_INDEX"])
    assert scheduler({"conda": "sci"}) == (["module load x"], ["OTHER", "TOKEN", "UV_INDEX"])
    assert scheduler({"conda": "sci"}, scheduler={"setup": "own"})[0] == ["own"]
    assert scheduler({"conda": "sci"}, scheduler={"environment": "cpu"}) == ([], [])
    assert scheduler({"conda": "/envs/sci"}) == scheduler("cpu") == ([], [])


def test_a_refusal_names_what_would_match():
    assert client_refusal(OLD | {"dask": "2025.5"}, OLD, {}) == ""
    assert "`environment: old`" in client_refusal(OLD, NEW, {"cpu": NEW, "old": OLD})
    said = client_refusal(NEW | {"python": "3.13"}, NEW, {"cpu": NEW})
    assert '`environment: {dask: "2026.7.1", python: "3.13"}`' in said
    assert "connect from Python 3.11 with dask==2026.7.1" in said
