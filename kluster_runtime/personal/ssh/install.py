"""What the client sends to a host that may lack Kluster: `start.sh`, and this copy as a wheel."""

import base64
import hashlib
import io
import shlex
import zipfile
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path

from ... import release
from ...agent.startup import versions
from ...client.settings import setting

STARTED = b"kluster-ssh: started\n"
WANTS_WHEEL = b"kluster-ssh: send the wheel\n"
# Dask warns, or fails, if a client and its cluster differ in these.
_PINNED = ("dask", "distributed", "cloudpickle", "lz4", "msgpack", "toolz", "tornado")


def start_script() -> bytes:
    python, pins = versions.here()["python"], []
    for name in _PINNED:
        with suppress(PackageNotFoundError):
            pins.append(f"{name}=={version(name)}")
    digest = hashlib.sha256(repr(pins).encode()).hexdigest()[:6]
    values = {
        "chosen": str(setting("ssh-python") or ""),
        "release": (ours := release.version()),
        "name": f"{ours}-python{python}-{digest}",
        "version": python,
        "pins": " ".join(pins),
        "wheel": f"{_stem()}-py3-none-any.whl",
    }
    lines = [f"{name}={shlex.quote(value)}\n" for name, value in values.items()]
    return ("".join(lines) + Path(__file__).with_name("start.sh").read_text("utf-8")).encode()


def sized_wheel() -> bytes:
    """A line with the wheel's size, and the wheel. No index need have this release."""
    installed, info = distribution("kluster-runtime"), f"{_stem()}.dist-info"
    files = {f"kluster_runtime/{name}": content for name, content in release.files()}
    for name in ("METADATA", "WHEEL", "entry_points.txt"):
        files[f"{info}/{name}"] = str(installed.read_text(name)).encode()
    record = [f"{name},sha256={_digest(it)},{len(it)}\n" for name, it in files.items()]
    files[f"{info}/RECORD"] = f"{''.join(record)}{info}/RECORD,,\n".encode()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)
    return b"%d\n%b" % (buffer.tell(), buffer.getvalue())


def _stem() -> str:
    return f"kluster_runtime-{version('kluster-runtime')}"


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
