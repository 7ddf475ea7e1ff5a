"""The real JupyterLab with the real Dask panel, in Chromium."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec

import dask.config
import pytest
import yaml
from distributed import Client
from playwright.sync_api import expect

from kluster_runtime import list_clusters
from kluster_runtime.gateway.tls import ensure_certificate

from ..batch_systems import stand_in
from ..browsing import button, chromium
from ..conftest import need
from ..harness import CALM_DASK, Site, eventually, fetch, free_port

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PATIENCE = 180
BASE = "/user/me/"
WORK = """
import pathlib, time
def measure(n):
    time.sleep(0.5)
    return n * len(pathlib.Path("beside.txt").read_text())
print("total", sum(client.gather(client.map(measure, range(10)))))
"""
# The names of the tasks that the pane "Task Stream" has drawn.
DRAWN = """() => [...(window.Bokeh?.documents[0]?.all_models ?? [])]
    .flatMap((it) => [...(it.data?.name ?? [])])"""


class Lab:
    def __init__(self, folder, spec, settings):
        self.url, self.token = f"http://127.0.0.1:{free_port()}{BASE}", secrets.token_hex(16)
        self.log, self.notebook = folder / "jupyter.log", folder / "home/project/work.ipynb"
        self.notebook.parent.mkdir(parents=True)
        self.notebook.with_name("beside.txt").write_text("ab")
        cell = {"cell_type": "code", "id": "work", "metadata": {}, "source": WORK}
        kernel = {"name": "python3", "display_name": "Python", "language": "python"}
        content = {"nbformat": 4, "nbformat_minor": 5, "metadata": {"kernelspec": kernel}}
        cells = [cell | {"outputs": [], "execution_count": None}]
        self.notebook.write_text(json.dumps(content | {"cells": cells}))

        factory = {"module": "kluster_runtime", "class": "Cluster", "kwargs": spec}
        panel = dask.config.merge({"factory": factory}, settings)
        config = {"labextension": panel, "distributed": CALM_DASK}
        (folder / "dask").mkdir()
        (folder / "dask/lab.yaml").write_text(yaml.dump(config, sort_keys=False))
        self.env = os.environ | {"HOME": str(folder / "home"), "DASK_CONFIG": str(folder / "dask")}

    def ask(self, method, path, body=None):
        headers = {"Authorization": f"token {self.token}"}
        return fetch(self.url + path, method, body, headers)[:2]

    def answers(self):
        with suppress(OSError):
            return self.ask("GET", "dask/clusters")[0] == 200


@contextmanager
def jupyterlab(folder, spec, **settings):
    need(find_spec("jupyterlab") and find_spec("dask_labextension"), "JupyterLab and its panel")
    lab = Lab(folder, spec, settings)
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", f"--ServerApp.base_url={BASE}"),
        f"--port={re.search(r':([0-9]+)', lab.url)[1]}",
        # Otherwise the server would look for news, updates and extensions on the internet.
        *("--LabApp.news_url=None", "--LabApp.extension_manager=readonly"),
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    with lab.log.open("w") as log:
        lab.process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            env=lab.env | {"JUPYTER_TOKEN": lab.token},
            cwd=lab.env["HOME"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        eventually(lab.answers, PATIENCE)
        yield lab
    finally:
        lab.process.terminate()
        lab.process.wait(PATIENCE)
        print(lab.log.read_text())


@pytest.fixture(params=["site", "personal"])
def _mode(request, tmp_path, monkeypatch):
    """The site has TLS with its own authority, and a path prefix."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "records"))
    with ExitStack() as stack:
        if request.param == "site":
            ensure_certificate(tmp_path / "crt", tmp_path / "key", "127.0.0.1")
            site = Site(tmp_path, tls={"cert_file": "crt", "key_file": "key"})
            site.url += "/services/dask"
            site.config.write_text(site.config.read_text() + f"public_url: {site.url}\n")
            stack.enter_context(site)
            settings = {"gateway": site.url, "ca_file": str(tmp_path / "crt")}
            stack.enter_context(dask.config.set(kluster=settings))
            for key, value in settings.items():
                monkeypatch.setenv(f"DASK_KLUSTER__{key.upper()}", value)
            monkeypatch.setenv("KLUSTER_TOKEN", site.token())
        yield


def shows(page, *texts):
    for text in texts:
        expect(page.locator(".dask-ClusterListingItem")).to_contain_text(
            text, timeout=PATIENCE * 1000
        )


def scale(page, *numbers):
    """Give the dialog a number of workers, or a minimum and a maximum."""
    button(page, "SCALE").click()
    dialog, is_adaptive = page.locator(".jp-Dialog"), len(numbers) == 2
    dialog.get_by_role("checkbox").set_checked(is_adaptive)
    for at, number in enumerate(numbers, is_adaptive):
        dialog.get_by_role("spinbutton").nth(at).fill(str(number))
    button(dialog, "SCALE").click()


def bounds():
    (cluster,) = list_clusters()
    return {name: (it["minimum"], it["maximum"]) for name, it in cluster["groups"].items()}


def use_the_panel(lab, screenshot):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.set_default_timeout(PATIENCE * 1000)
        page.goto(f"{lab.url}lab/tree/project/work.ipynb?token={lab.token}")
        page.get_by_text("| Idle").wait_for()
        button(page, "No").click()  # To Jupyter's news.
        page.get_by_role("tab", name="Dask").click()
        button(page, "NEW").click()
        shows(page, "(SCALE sets cpu)", "Number of Workers: 0", "Maximum Workers: 3")
        shows(page, list_clusters()[0]["name"])

        scale(page, 2)
        shows(page, "Number of Workers: 2", "Number of Cores: 4", "Memory: 2.00 GiB")
        assert bounds() == {"cpu": (2, 2), "big": (0, 1)}
        expect(page.get_by_text("Maximum Workers")).to_have_count(0)

        page.get_by_title("Inject client code").click()
        page.get_by_text("kluster://").nth(1).wait_for()
        page.locator(".jp-Cell .cm-content").first.click()
        page.keyboard.press("Shift+Enter")
        button(page, "Launch dashboard in JupyterLab").click()
        stream = (
            page.locator("iframe[src$=individual-task-stream]").element_handle().content_frame()
        )
        stream.locator("canvas").first.wait_for(state="attached")
        assert "measure" not in stream.evaluate(DRAWN)
        page.locator(".jp-Cell .cm-content").last.click()
        page.keyboard.press("Control+Enter")
        page.get_by_text("total 90").wait_for()
        eventually(lambda: stream.evaluate(DRAWN).count("measure") == 10, PATIENCE)
        page.keyboard.press("Control+s")
        eventually(lambda: "total 90" in lab.notebook.read_text())
        page.screenshot(path=screenshot)

        with page.context.expect_page() as opened:
            page.locator(".dask-ClusterListingItem a").click()
        opened.value.get_by_role("link", name="Workers", exact=True).click()
        opened.value.get_by_text("cpu.1.0.0").first.wait_for()
        link = opened.value.url
        opened.value.close()
        assert "/login" in fetch(link)[2]["Location"]

        scale(page, 1, 4)
        shows(page, "Minimum Workers: 1", "Maximum Workers: 4")
        assert bounds() == {"cpu": (1, 4), "big": (0, 1)}
        scale(page, -1)
        expect(page.locator(".jp-Dialog")).to_contain_text(re.compile("Failed to scale.*minimum"))
        page.locator(".jp-Dialog-button").click()

        button(page, "SHUTDOWN").click()
        page.locator(".dask-ClusterListingItem").wait_for(state="detached")
        eventually(lambda: not list_clusters())
        button(page, "NEW").click()
        shows(page, "Number of Workers: 0")


@pytest.mark.usefixtures("_mode")
def test_the_panel_creates_scales_shows_and_stops_clusters(tmp_path):
    groups = {
        "cpu": {"cores": 2, "memory": "1GiB", "maximum": 3, "nanny": False},
        "big": {"maximum": 1, "reserved": True},
    }
    # A long lease, so that only the server's own exit can stop the last cluster in time.
    with jupyterlab(tmp_path, {"groups": groups, "lease": "10m"}) as lab:
        with ThreadPoolExecutor() as aside:  # Playwright runs an event loop of its own.
            aside.submit(use_the_panel, lab, tmp_path / "panel.png").result()
        assert len(list_clusters()) == 1
    eventually(lambda: not list_clusters())
    secret = ["ticket=", "PRIVATE KEY", "kluster-dashboard", os.environ.get("KLUSTER_TOKEN")]
    for text in (lab.log.read_text(), lab.notebook.read_text()):
        assert [it for it in secret if it and it in text] == []


@pytest.fixture
def pbs(tmp_path, monkeypatch):
    with stand_in("pbs") as system:
        for name, value in (system.env | {"XDG_STATE_HOME": str(tmp_path / "records")}).items():
            monkeypatch.setenv(name, value)
        yield system


def test_jupyter_answers_while_a_scheduler_queues_and_its_exit_cancels_the_job(pbs, tmp_path):
    spec = {"backend": "pbs", "scheduler": {"queue": "closed"}, "lease": "10m"}
    with ThreadPoolExecutor() as aside, jupyterlab(tmp_path, spec) as lab:
        creating = aside.submit(lab.ask, "PUT", "dask/clusters", b"")
        eventually(lambda: pbs.run("qselect").stdout, PATIENCE)
        for _ in range(25):
            started = time.monotonic()
            assert lab.ask("GET", "dask/clusters") == (200, "[]")
            assert time.monotonic() < started + 2
            time.sleep(0.2)
        assert (creating.done(), list_clusters()[0]["status"]) == (False, "PENDING")
    eventually(lambda: not pbs.run("qselect").stdout)


def test_settings_for_dask_jobqueue_need_only_another_module(pbs, tmp_path):
    factory = {"module": "kluster_runtime.jobqueue", "class": "PBSCluster"}
    sizes = {"cores": 2, "processes": 1, "memory": "1GiB"}
    sizes["resource_spec"] = "select=1:ncpus=2:mem=1gb"
    initial = {"name": "Mine", "workers": 1}
    with jupyterlab(tmp_path, sizes, factory=factory, initial=[initial]) as lab:

        def working():
            return [it for it in json.loads(lab.ask("GET", "dask/clusters")[1]) if it["workers"]]

        (model,) = eventually(working, PATIENCE)
        assert (model["name"], model["cores"], model["memory"]) == ("Mine", 2, "1.00 GiB")
        assert lab.ask("GET", model["dashboard_link"].removeprefix(BASE))[0] == 200
        with Client(model["scheduler_address"]) as client:
            assert client.submit(abs, -1).result() == 1
        path, adapt = f"dask/clusters/{model['id']}", {"minimum": 0, "maximum": 3}
        assert json.loads(lab.ask("PATCH", path, {"adapt": adapt})[1])["adapt"] == adapt
        assert bounds() == {"default": (0, 3)}
        assert lab.ask("DELETE", path)[0] == 204
        eventually(lambda: not pbs.run("qselect").stdout)
