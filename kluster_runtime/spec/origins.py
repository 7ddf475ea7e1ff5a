"""A web origin, as a browser writes it."""

import re
from typing import Annotated

from pydantic import AfterValidator

from .values import Line

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def _as_sent(typed: str) -> str:
    found = re.fullmatch(
        r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", typed.lower()
    )
    if not found:
        raise ValueError(
            "is not an origin; write it as in https://app.example.org, with no path or wildcard"
        )
    scheme, host, port = found.groups("")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS.get(scheme) else port}"


Origin = Annotated[Line, AfterValidator(_as_sent)]
