"""A cluster's report, as its user gets it."""

from typing import Any

from .page import as_html


class Report(dict[str, Any]):
    """Plain data, which a notebook shows as tables and charts."""

    def _repr_html_(self) -> str:
        return as_html(self)
