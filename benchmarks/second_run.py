"""Times a run of site.yml that changes nothing, beside the same run of an earlier commit.

Each gets a site of three test hosts: a gateway, a login node and a compute node. Run it as root.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parent.parent
SCENARIO = ROOT / "molecule/slurm"


class Site:
    def __init__(self, tree: Path, folder: Path, number: int) -> None:
        self.tree, self.folder = tree, folder
        self.seconds: list[float] = []
        self.recap = ""
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "ANSIBLE_CONFIG": str(tree / "ansible.cfg"),
            "ANSIBLE_SSH_COMMON_ARGS": f"-F {folder}/hosts/ssh_config",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder),
            "KLUSTER_TEST_HOSTS": str(number),
            "LC_ALL": "C.UTF-8",
        }

    def play(self, playbook: Path) -> str:
        options = [
            "-i",
            SCENARIO / "inventory.yml",
            f"-emolecule_ephemeral_directory={self.folder}",
        ]
        done = subprocess.run(
            ["ansible-playbook", *options, playbook],
            env=self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            sys.exit(done.stdout[-3000:] + done.stderr[-3000:])
        return done.stdout

    def roll_out(self) -> None:
        self.recap = self.play(self.tree / "playbooks/site.yml").partition("PLAY RECAP")[2]

    def count(self, outcome: str) -> int:
        return sum(map(int, re.findall(rf"{outcome}=(\d+)", self.recap)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="07a8cb5", help="the earlier commit")
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        archive = subprocess.check_output(
            ["git", "archive", "--prefix=old/", asked.against], cwd=ROOT
        )
        subprocess.run(["tar", "--extract"], input=archive, cwd=scratch, check=True)
        sites = {
            asked.against: Site(scratch / "old", scratch / "a", 8),
            "this tree": Site(ROOT, scratch / "b", 9),
        }
        for site in sites.values():
            stack.callback(site.play, SCENARIO / "destroy.yml")
            site.play(SCENARIO / "create.yml")
            site.play(SCENARIO / "prepare.yml")
            site.roll_out()
        for _ in range(asked.runs):
            for site in sites.values():
                started = time.monotonic()
                site.roll_out()
                site.seconds.append(time.monotonic() - started)
    for name, site in sites.items():
        counts = ", ".join(f"{site.count(it)} {it}" for it in ("ok", "skipped", "changed"))
        print(f"{name}: {counts}; {' '.join(f'{it:.1f}' for it in site.seconds)} s")
    old, new = (statistics.median(it.seconds) for it in sites.values())
    print(f"time, as a share of the earlier commit's: {new / old:.2f}")


if __name__ == "__main__":
    main()
