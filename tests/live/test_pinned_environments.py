"""A cluster keeps its environment through a roll-out, and `in-use` says what must be kept."""

import json
import os
import pwd
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from kluster_runtime import SpecError

from ..conftest import need
from ..harness import Site, bare_python, kluster
from ..operations.conftest import SAMPLES

SECRET = "the-sites-own-secret"


def roll_out(site, **keys):
    site.gateway("stop", "--keep-proxy")
    site.config.write_text(yaml.dump(yaml.safe_load(site.config.read_text()) | keys))
    site.start()


def in_use(site):
    return site.gateway("in-use").stdout.splitlines()


def on_a_new_worker(cluster):
    def where():
        return sys.executable, os.environ.get("LICENCE")

    with cluster.get_client() as client:
        return client.submit(where).result(60)


@pytest.fixture
def pythons(tmp_path):
    return bare_python(tmp_path / "first"), bare_python(tmp_path / "second")


def test_a_cluster_keeps_an_environment_that_was_changed_or_removed(tmp_path, pythons):
    first, second = pythons
    before = {"python": first, "env": {"LICENCE": SECRET}}
    with Site(tmp_path, environments={"cpu": before, "gone": before}) as site:
        changed, removed = (site.cluster(environment=name) for name in ("cpu", "gone"))
        # With another Dask, which must not turn the running clusters' clients away.
        after = {"python": second, "former_python": "/unused/bin/python"}
        after |= {"dask": "2024.1.0", "python_version": "3.10"}
        roll_out(site, environments={"cpu": after})
        assert in_use(site) == [first, second]
        for cluster in (changed, removed):
            again = type(cluster).from_name(cluster.id, gateway=site.url, token=site.token())
            assert on_a_new_worker(again) == (first, SECRET)
        api = site.api()
        shown = [
            changed.describe(),
            api.connection(changed.id),
            api.clusters(),
            api.logs(changed.id),
        ]
        assert SECRET not in json.dumps(shown)
        with pytest.raises(SpecError, match="offers no 'gone'"):
            site.cluster(environment="gone")
        with site.cluster(environment="cpu") as new:
            assert on_a_new_worker(new) == (second, None)
        changed.close()
        removed.close()
        assert in_use(site) == [second]
        assert not any(SECRET.encode() in it.read_bytes() for it in site.state.glob("store*"))


def test_a_cluster_keeps_the_gateways_python_when_the_link_to_it_is_switched(tmp_path):
    for release in ("first", "second"):
        (tmp_path / release).mkdir()
        for part in Path(sys.prefix).iterdir():
            (tmp_path / release / part.name).symlink_to(part)
    (link := tmp_path / "current").symlink_to("first")
    with Site(tmp_path, python=link / "bin/python") as site, site.cluster() as cluster:
        link.unlink()
        link.symlink_to("second")
        roll_out(site)
        assert in_use(site) == [python := str(tmp_path / "first/bin/python")]
        assert on_a_new_worker(cluster)[0] == python


def test_a_cluster_with_no_pins_gets_the_former_python(tmp_path, pythons):
    first, second = pythons
    offered = {"environments": {"cpu": {"python": first}}}
    with Site(tmp_path, **offered) as site, site.cluster(environment="cpu") as cluster:
        site.gateway("stop", "--keep-proxy")
        with closing(sqlite3.connect(site.state / "store.sqlite")) as db, db:
            db.execute("UPDATE clusters SET record = json_remove(record, '$.environments')")
        roll_out(site, environments={"cpu": {"python": second, "former_python": first}})
        assert in_use(site) == [first, second]
        assert on_a_new_worker(cluster)[0] == first


def test_in_use_names_all_that_the_config_offers_and_makes_no_state(tmp_path):
    site = Site(
        tmp_path,
        environments={"a": {"image": "/sif/a.sif"}, "b": {"python": "/b/python"}},
        profiles={"big": {"environment": {"image": "example.org/big:1"}}},
        defaults={"scheduler": {"environment": {"python": "/c/python"}}},
        backends={"local": {"defaults": {"environment": {"dask": "2025.5.0", "python": "3.12"}}}},
    )
    assert in_use(site) == ["/b/python", "/c/python", "/sif/a.sif", "example.org/big:1"]
    assert not site.state.exists()


def test_in_use_prints_nothing_from_a_store_that_it_cannot_read(tmp_path):
    site = Site(tmp_path, environments={"b": {"python": "/b/python"}})
    site.state.mkdir()
    (site.state / "store.sqlite").write_text("damaged" * 100)
    done = site.gateway("in-use", check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot use its store" in done.stderr


def test_in_use_as_root_leaves_a_stopped_gateways_files_as_they_are():
    need(os.geteuid() == 0, "root")

    def files():
        return {it.name: (it.stat().st_uid, it.read_bytes()) for it in site.state.iterdir()}

    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        site = Site(Path(folder))
        site.state.mkdir()
        for path in (site.state, shutil.copy(SAMPLES / "1/store.sqlite", site.state)):
            os.chown(path, pwd.getpwnam("nobody").pw_uid, -1)
        before = files()
        assert kluster("gateway", "in-use", "--config", site.config).stdout
        assert files() == before
