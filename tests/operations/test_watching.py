"""Metrics, readiness, usage and logs of a running gateway."""

import asyncio
import csv
import grp
import io
import json
import logging
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from kluster_runtime.control.accounting.usage import GpuMeter
from kluster_runtime.control.model import jobs
from kluster_runtime.control.model.cluster import Cluster
from kluster_runtime.control.model.reports import Report, UseReport
from kluster_runtime.control.reconcile.backends import Backends
from kluster_runtime.control.reconcile.controller import Controller
from kluster_runtime.gateway.admin.routes import Readiness
from kluster_runtime.gateway.process.serving import JsonLines
from kluster_runtime.gateway.process.state import StateDir
from kluster_runtime.protocol import API, USER_SCOPE
from kluster_runtime.spec.site import SiteConfig

from ..conftest import need
from ..harness import ROOT, Site, eventually, fetch, free_port, group_of, kluster, run
from .conftest import SAMPLES

APP = '=HYPERLINK("x", "a,b");=1+1;ok'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site"), auth={"admins": ["root"]}) as running:
        yield running


def scrape(site):
    status, text = site.request("GET", "/metrics", StateDir(site.state).secret("metrics"))
    assert status == 200
    return {
        " ".join([it.name.removeprefix("kluster_"), *it.labels.values()]): it.value
        for family in text_string_to_metric_families(text)
        for it in family.samples
    }


@pytest.fixture(scope="module")
def story(site):
    """Scrapes before, during and after a GPU cluster, beside one that fails."""
    before = scrape(site)
    site.api(user="bob").create({"scheduler": {"setup": "exit 3"}}, leased=False)
    with site.cluster(token=site.token(app=APP), gpus=1, gpu_check=False, maximum=1) as cluster:
        cluster.pause()
        client = cluster.get_client()
        tasks = client.map(time.sleep, [0.4, 0.6], resources={"GPU": 1})
        eventually(lambda: scrape(site)["demand_tasks gpu"] == 2)
        cluster.resume()
        client.gather(tasks)
        eventually(lambda: group_of(cluster)["usage"]["gpu_hours"]["busy"] * 3600 > 0.9)
        eventually(lambda: site.api(user="bob").clusters() == [])
        during = scrape(site)
    return SimpleNamespace(before=before, during=during, after=scrape(site), cluster=cluster)


def test_metrics_follow_a_cluster(story):
    before, during, after = story.before, story.during, story.after
    assert before.keys() == during.keys() == after.keys()
    for name in ("clusters RUNNING", "workers gpu running", "gpus"):
        assert [it[name] for it in (before, during, after)] == [0, 1, 0]
    assert (after["failures_total cluster"], after["queue_wait_seconds_count"]) == (1, 2)
    assert after["queue_wait_seconds_sum"] > 0 < after["loop_delay_seconds"]
    assert 0.9 < during["gpu_busy_seconds_total"] <= after["gpu_busy_seconds_total"]
    assert after["gpu_busy_seconds_total"] < after["gpu_held_seconds_total"]
    assert during["gpu_held_seconds_total"] < after["gpu_held_seconds_total"]


def test_metrics_are_for_admins_and_their_key_opens_nothing_else(site):
    key = site.gateway("metrics-key").stdout.strip()
    tokens = [None, "x" * 64, site.token(scope=[USER_SCOPE]), site.token("root")]
    tokens += [site.token("root", scope=[USER_SCOPE]), key]
    assert [site.request("GET", "/metrics", it)[0] for it in tokens] == [
        401,
        401,
        403,
        403,
        200,
        200,
    ]
    assert site.request("GET", f"{API}/usage", key)[0] == 401


def test_gpu_counters_never_fall_nor_count_the_time_before_a_restart(sample):
    record = sample("analysis")
    job = record.jobs["cpu.1.0"]
    job.group, job.started_at = "gpu", 0.5
    cluster = Cluster(record, 1000)
    meter = GpuMeter([cluster], 1000)

    def read(now, busy):
        cluster.report, cluster.linked = Report(use={"gpu": UseReport(gpus=busy)}), True
        meter.count(cluster, now)
        return meter.held, meter.busy

    assert [read(1000, 700), read(1010, 705), read(1005, 0)] == [(0, 0), (10, 5), (10, 5)]
    jobs.ended(cluster, job, 1020)
    assert read(1030, 1e14) == (20, 1019.5 - 700)


def test_usage_as_a_table_json_and_csv(site, story):
    def usage(user, *options):
        return kluster("usage", *options, env=site.user_env(user=user, scope=[USER_SCOPE])).stdout

    (row,) = json.loads(usage("alice", "--json", "--by=user,app", "--since=1h"))
    assert (row["user"], row["app"], row["clusters"]) == ("alice", APP, 1)
    held = story.after["gpu_held_seconds_total"]
    assert row["gpu_hours_held"] * 3600 == pytest.approx(held, abs=0.05)
    rows = csv.DictReader(io.StringIO(usage("root", "--csv")))
    as_text = """'=HYPERLINK("x", "a,b");'=1+1;ok"""
    assert {(it["user"], it["app"]) for it in rows} == {("alice", as_text), ("bob", "default")}
    table = usage("bob", "--by", "group").splitlines()
    assert [line.split()[0] for line in table] == ["GROUP", "default", "scheduler"]


def test_usage_in_personal_mode(tmp_path):
    folder = shutil.copytree(SAMPLES / "1/personal", tmp_path / "personal")
    env = os.environ | {"DASK_KLUSTER__STATE_DIR": str(folder)}
    (row,) = json.loads(kluster("usage", "--json", env=env).stdout)
    assert (row["app"], row["group"], row["core_hours_held"] > 0) == ("personal", "default", True)


def test_the_log_is_json_and_names_the_cluster(site, story):
    entries = list(map(json.loads, (site.state / "gateway.log").read_text().splitlines()))
    assert [it["level"] for it in entries if it.get("cluster") == story.cluster.id][-1] == "INFO"


def test_an_exception_and_a_users_line_break_stay_in_one_line():
    error = ValueError("boom")
    record = logging.makeLogRecord({"msg": "a\n%s", "args": ("\x1b\udc80",), "cluster": "id"})
    record.exc_info = ValueError, error, None
    line = JsonLines().format(record)
    assert line.isascii() and line.isprintable()
    entry = json.loads(line)
    assert (entry["message"], entry["exception"]) == ("a\n\x1b\udc80", "ValueError: boom")


def test_readiness_follows_the_store_and_the_batch_system(slurm, tmp_path):
    def ready():
        status, text = site.request("GET", f"{API}/ready")
        return status, [part for part, works in json.loads(text).items() if not works]

    (scontrol := tmp_path / "scontrol").write_text(
        f'#!/bin/sh\n[ -e "$0.down" ] && exit 1\nexec {shutil.which("scontrol")} "$@"\n'
    )
    scontrol.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Site(tmp_path, "slurm", env, timers={"poll_waiting": "0.3s"}) as site:
        eventually(lambda: ready() == (200, []))
        (tmp_path / "scontrol.down").touch()
        eventually(lambda: ready() == (503, ["ready", "backend"]))
        assert (scrape(site)["ready backend"], site.request("GET", "/api/health")[0]) == (0, 200)
        assert "Slurm does not answer" in (site.state / "gateway.log").read_text()
        (tmp_path / "scontrol.down").unlink()

        # No file of the gateway's may grow, or even be written to: a full disk, to SQLite.
        gateway = psutil.Process(StateDir(site.state).holder())
        limits = gateway.rlimit(psutil.RLIMIT_FSIZE)
        gateway.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
        try:
            eventually(lambda: ready() == (503, ["ready", "store"]))
        finally:
            gateway.rlimit(psutil.RLIMIT_FSIZE, limits)
        eventually(lambda: ready() == (200, []))


def test_a_failed_poll_stands_however_long_the_next_one_hangs(store):
    site = SiteConfig.parse(
        {"listen": "127.0.0.1:1", "state_dir": "/none", "run_as": "self", "backend": "local"}
        | {"backends": {"second": {"kind": "local"}}}
    )
    readiness = Readiness(Controller(backends := Backends(site), store))
    second = backends.named["second"]
    second.trouble, second.polled_at = "squeue gave no answer", time.time() - 3600
    assert asyncio.run(readiness.parts()) == {
        "store": True,
        "backend": True,
        "backend:second": False,
    }
    second.trouble = ""
    assert asyncio.run(readiness.parts())["backend:second"]


def test_the_role_alone_has_a_real_prometheus_scrape_every_metric_of_its_rules(site, tmp_path):
    need(shutil.which("prometheus") and shutil.which("promtool"), "Prometheus")

    def ask(route):
        with suppress(OSError):
            status, text, _ = fetch(f"http://{address}/api/v1/{route}")
            return status == 200 and json.loads(text)["data"]

    (config := tmp_path / "prometheus.yml").write_text("global: {scrape_interval: 1s} # Ours.\n")
    config.chmod(0o640)
    variables = {
        "ansible_python_interpreter": sys.executable,
        "kluster_monitoring_config_file": str(config),
        "kluster_monitoring_gateway_url": site.url,
        "kluster_monitoring_key": (key := StateDir(site.state).secret("metrics")),
        "kluster_monitoring_group": grp.getgrgid(os.getgid()).gr_name,
        "kluster_monitoring_reload_command": [],
    }
    play = {"hosts": "all", "gather_facts": False, "roles": ["kluster_monitoring"]}
    (tmp_path / "play.yml").write_text(json.dumps([play | {"vars": variables}]))
    command = "-i", "localhost,", "-c", "local", "--diff", tmp_path / "play.yml"
    env = os.environ | {"LC_ALL": "C.UTF-8", "HOME": str(tmp_path)}
    done = run(
        sys.executable,
        "-m",
        "ansible",
        "playbook",
        *command,
        cwd=ROOT,
        env=env,
        stdin=subprocess.DEVNULL,
    )
    assert key not in done.stdout
    assert (config.stat().st_mode & 0o777, "# Ours." in config.read_text()) == (0o640, True)
    text = site.request("GET", "/metrics", key)[1]
    run("promtool", "check", "metrics", input=text)

    address = f"127.0.0.1:{free_port()}"
    options = [f"--config.file={config}", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            scraped = eventually(lambda: ask("label/__name__/values"))
            queries = [rule["query"] for rule in ask("rules")["groups"][0]["rules"]]
        finally:
            prometheus.terminate()
    used = set(re.findall(r"(?:kluster|process)_\w+", " ".join(queries)))
    assert used and used <= set(scraped)
