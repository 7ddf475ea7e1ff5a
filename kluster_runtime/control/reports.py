"""What a scheduler's agent may say. None of it is trusted further than its own cluster."""

from ipaddress import IPv4Address
from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

Number = Annotated[int, Field(ge=0, lt=2**63)]
Port = Annotated[int, Field(gt=0, lt=65536)]


class Hello(BaseModel):
    op: Literal["hello"]
    protocol: Literal[1]
    host: IPv4Address
    port: Port
    dashboard_port: Port


class Goodbye(BaseModel):
    op: Literal["goodbye"]


class DemandReport(BaseModel):
    needs: dict[str, Annotated[float, Field(allow_inf_nan=False)]]
    tasks: Number


class WorkerReport(BaseModel):
    busy: bool
    results: Number
    bytes: Number
    actors: bool
    shuffling: bool


class DrainReport(BaseModel):
    state: Literal["draining", "done", "failed"]
    reason: str


class Report(BaseModel):
    op: Literal["report"] = "report"
    demand: list[DemandReport] = []
    workers: dict[str, WorkerReport] = {}
    drains: dict[str, DrainReport] = {}
    published: bool = False


MESSAGE: TypeAdapter[Hello | Goodbye | Report] = TypeAdapter(
    Annotated[Hello | Goodbye | Report, Field(discriminator="op")]
)
