"""A PBS, a Flux or an LSF of the tests' own. Each listens only on a socket in its folder."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from .harness import ROOT, eventually, run

REAL_FLUX = shutil.which("flux")
# The stand-in's queues and sizes. The cores and GPUs are only declared.
_FLUX_CONFIG = """\
[resource]
noverify = true
[[resource.config]]
hosts = "{host}"
cores = "0-7"
gpus = "0-3"
properties = ["a100"]
[queues.batch]
[queues.gpu]
[queues.short]
policy.limits.duration = "1h"
[policy.jobspec.defaults.system]
queue = "batch"
"""


class System:
    def __init__(self, folder, env):
        self.folder = folder
        self.env = env
        """The variables that lead commands to this system."""

    def run(self, *argv, **options):
        return run(*argv, env=os.environ | self.env, **options)

    def set(self, **settings):
        """Replace the stand-in's settings."""
        (self.folder / "settings.new").write_text(json.dumps(settings))
        (self.folder / "settings.new").replace(self.folder / "settings.json")

    def calls(self, *words):
        """The arguments of each command that the stand-in has got, if they start with `words`."""
        calls = (json.loads(line)[1:] for line in (self.folder / "calls").read_text().splitlines())
        return [argv for argv in calls if argv[: len(words)] == list(words)]


@contextmanager
def _serving(command):
    # A socket's path is short.
    with tempfile.TemporaryDirectory(prefix="batch-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        own = {"HOME": name, "PATH": os.environ["PATH"]}
        with subprocess.Popen(command(folder), env=own, cwd=folder, stdin=subprocess.DEVNULL) as it:
            try:
                eventually(lambda: it.poll() is not None or (folder / "ready").exists())
                assert it.poll() is None, "it did not start"
                yield folder
            finally:
                it.terminate()


@contextmanager
def stand_in(kind, **settings):
    server = ROOT / "tests/testbed/batch/server.py"
    with _serving(lambda folder: [sys.executable, "-B", server, kind, folder]) as folder:
        way = {
            "pbs": {"PBS_CONF_FILE": f"{folder}/pbs.conf"},
            "flux": {"FLUX_URI": f"local://{folder}/flux.socket"},
            "lsf": {"LSF_ENVDIR": str(folder)},
        }[kind]
        system = System(folder, way | {"PATH": f"{folder}/bin:{os.environ['PATH']}"})
        system.set(**settings)
        yield system


@contextmanager
def real_flux():
    """A new instance of one broker, never the site's."""

    def command(folder):
        (folder / "flux.toml").write_text(_FLUX_CONFIG.format(host=socket.gethostname()))
        first = "flux queue start --all --quiet && echo $FLUX_URI >uri && mv uri ready"
        options = [f"--config-path={folder}/flux.toml", "-Slog-stderr-level=3"]
        return [REAL_FLUX, "start", *options, "sh", "-c", f"{first} && exec sleep infinity"]

    with _serving(command) as folder:
        yield System(folder, {"FLUX_URI": (folder / "ready").read_text().strip()})


def any_flux():
    return real_flux() if REAL_FLUX else stand_in("flux")
