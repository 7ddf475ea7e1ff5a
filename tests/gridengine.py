"""A real Grid Engine cell of the tests' own. A site's is never used."""

import os
import re
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .batch_systems import System
from .conftest import need
from .harness import ROOT, run

BED = ROOT / "tests/testbed/gridengine.sh"


class Cell(System):
    """Its `env` leads to a host that may only submit, and `run` works on the master's host."""

    def run(self, program, *arguments, **options):
        return super().run(self.folder / "admin" / program, *arguments, **options)

    @contextmanager
    def on_an_admin_host(self):
        self.run("qconf", "-ah", "login")
        try:
            yield
        finally:
            self.run("qconf", "-dh", "login")

    def qconf(self, option, text):
        """Add or change one of the cell's objects, which qconf reads from a file."""
        (path := self.folder / "global").write_text(text)
        self.run("qconf", option, path)

    @contextmanager
    def changed(self, show, change, *edits):
        """Replace lines of what `qconf SHOW` prints, by their first word, for a while."""
        text = before = self.run("qconf", *show.split()).stdout
        for edit in edits:
            line = rf"^{edit.split()[0]} (.*\\\n)*.*"
            text, count = re.subn(line, edit, text, flags=re.M)
            text += "" if count else f"{edit}\n"
        self.qconf(change, text)
        try:
            yield
        finally:
            self.qconf(change, before)


@contextmanager
def new_cell():
    able = os.geteuid() == 0 and all(map(shutil.which, ("apt-get", "cc")))
    need(able, "root, apt-get and cc, for a Grid Engine cell")
    with tempfile.TemporaryDirectory(prefix="cell-") as name:
        try:
            started = run(BED, "start", name, check=False)
            need(not started.returncode, f"a Grid Engine cell: {started.stderr[-1000:]}")
            env = dict(re.findall(r"(SGE_\w+)=(\S+)", Path(name, "settings.sh").read_text()))
            yield Cell(Path(name), env | {"PATH": f"{name}/commands:{os.environ['PATH']}"})
        finally:
            run(BED, "stop", name)
