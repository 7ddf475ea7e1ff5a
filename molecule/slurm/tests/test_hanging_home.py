"""Bob's home stops answering, and with it everything that the gateway does as him."""

import json
import time

KLUSTER = "/opt/kluster/venv/bin/kluster"


def test_one_users_hanging_home_delays_no_other(gateway, alice, clusters):
    token = gateway.check_output(
        f"{KLUSTER} gateway token --config /etc/kluster/gateway.yml --user bob --scope kluster:user"
    )

    def as_bob(command):
        """From root's shell, since his own would hang."""
        shown = gateway.check_output(f"KLUSTER_TOKEN={token} {KLUSTER} {command} --json")
        return json.loads(shown)["groups"]["default"]

    def await_workers(count):
        deadline = time.monotonic() + 180
        while (group := as_bob(f"show {clusters['bob']}"))["running"] != count:
            assert time.monotonic() < deadline, group
            time.sleep(1)

    gateway.check_output("systemctl kill --signal=STOP home-of-bob")
    try:
        as_bob(f"scale {clusters['bob']} 2")
        assert alice.worker() == (2001, "compute")
        group = as_bob(f"show {clusters['bob']}")
        assert (group["running"], group["pending"]) == (1, 1)
    finally:
        gateway.check_output("systemctl kill --signal=CONT home-of-bob")
    await_workers(2)
    as_bob(f"scale {clusters['bob']} 1")
    await_workers(1)
