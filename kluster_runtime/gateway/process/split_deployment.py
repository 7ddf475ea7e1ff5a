"""A gateway and a proxy that run on different hosts, such as two pods: their files and keys."""

import base64
import os
import secrets
import tempfile
from pathlib import Path
from typing import Annotated, Any, NoReturn

import yaml
from pydantic import Base64Str

from ...errors import SpecError
from ...spec.model import Model
from ...spec.site import load_site
from ...spec.values import Line, Text, matching
from ..admin.check import check_config
from ..tls import check_pair, ensure_certificate
from .proxy import KlusterProxy, proxy_environment

_CONFIG = "gateway.yml"
_GATEWAY_FILES = ("inner.crt", "inner.key", "proxy.key")
_PROXY_FILES = ("inner.crt", "proxy.key", "public.crt", "public.key")
_OWN_KEYS = {
    "tls": {"cert_file": "inner.crt", "key_file": "inner.key"},
    "proxy_key_file": "proxy.key",
}


class Request(Model):
    config: dict[str, Any]
    files: dict[Annotated[str, matching(r"\w[\w.-]*", "is not a file's name")], Text] = {}
    """Further files for the gateway, which its config names."""
    kept: dict[str, Base64Str] = {}
    """The files that an earlier call returned. Their keys are kept for as long as they fit."""
    inner_host: Line
    public_hosts: list[Line]
    public_cert: str = ""
    public_key: str = ""


def make_files(request: Request) -> dict[str, dict[str, str]]:
    """Check the config, and return the gateway's files and the proxy's, in base64."""
    if taken := request.files.keys() & {_CONFIG, *_GATEWAY_FILES, *_PROXY_FILES}:
        raise SpecError(f"files: {min(taken)} is one of the gateway's own; choose another name")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        keys = {"proxy.key": secrets.token_hex(32)} | {
            it: text for it, text in request.kept.items() if it in _GATEWAY_FILES + _PROXY_FILES
        }
        if request.public_cert:
            check_pair(f"{request.public_cert}\n{request.public_key}")
            keys |= {"public.crt": request.public_cert, "public.key": request.public_key}
        config = request.config | _OWN_KEYS
        # Its own state folder is on another host.
        checked = yaml.safe_dump(config | {"state_dir": "."})
        for file, text in (keys | request.files | {_CONFIG: checked}).items():
            (folder / file).write_text(text)
        ensure_certificate(folder / "inner.crt", folder / "inner.key", request.inner_host)
        if not request.public_cert:
            ensure_certificate(folder / "public.crt", folder / "public.key", *request.public_hosts)
        try:
            check_config(load_site(folder / _CONFIG, converted=True))
        except SpecError as error:
            text = str(error).replace(f"{folder}/{_CONFIG}: ", "").replace(f"{folder}/", "")
            raise SpecError(text) from None
        gateway, proxy = (
            {file: (folder / file).read_text() for file in files}
            for files in (_GATEWAY_FILES, _PROXY_FILES)
        )
    rendered = yaml.safe_dump(config, sort_keys=False)
    return {
        "gateway": _encoded(gateway | request.files | {_CONFIG: rendered}),
        "proxy": _encoded(proxy),
    }


def _encoded(files: dict[str, str]) -> dict[str, str]:
    return {name: base64.b64encode(text.encode()).decode() for name, text in files.items()}


def become_proxy(gateway_url: str, listen: str, folder: Path) -> NoReturn:
    """Turn this process into the proxy, with the files in `folder`."""
    try:
        token = (folder / "proxy.key").read_text().strip()
    except OSError as error:
        raise SpecError(f"cannot read {error.filename}: {error.strerror}") from None
    proxy = KlusterProxy(
        address=listen,
        gateway_url=gateway_url,
        tls_cert=str(folder / "public.crt"),
        tls_key=str(folder / "public.key"),
    )
    command = proxy.get_start_command(is_child_process=False)
    trust = {"SSL_CERT_FILE": str(folder / "inner.crt"), "SSL_CERT_DIR": os.devnull}
    os.execve(command[0], command, proxy_environment(token) | trust)
