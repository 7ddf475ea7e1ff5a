"""The worker options of dask-cuda, and of its AMD port."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainValidator

from .model import Model
from .units import parse_memory
from .values import Count, Line, Listed, Word


def _size_or_share(value: Any) -> str:
    """As text that both dask-cuda and `parse_memory` read."""
    with suppress(TypeError, ValueError):
        if 0 < float(value) <= 1 and value is not True:
            return str(float(value))
    return f"{parse_memory(value)}B"


SizeOrShare = Annotated[str, PlainValidator(_size_or_share)]


class DaskCuda(Model):
    """What is left out keeps dask-cuda's own default. UCX is not offered: it has no TLS."""

    device_memory_limit: SizeOrShare | None = None
    enable_cudf_spill: bool | None = None
    cudf_spill_stats: Count | None = None
    rmm_pool_size: SizeOrShare | None = None
    rmm_maximum_pool_size: SizeOrShare | None = None
    rmm_release_threshold: SizeOrShare | None = None
    rmm_managed_memory: bool | None = None
    rmm_async: bool | None = None
    rmm_track_allocations: bool | None = None
    rmm_allocator_external_lib_list: Annotated[list[Word], Listed] | None = None
    rmm_log_directory: Line | None = None
    pre_import: Annotated[list[Word], Listed] | None = None


def _switch(value: object) -> object:
    return {"true": {}, "false": None}.get(str(value).lower(), value)


DaskCudaChoice = Annotated[DaskCuda | None, BeforeValidator(_switch)]
