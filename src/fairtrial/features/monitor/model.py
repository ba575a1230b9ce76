"""The settings of a suite's `monitor:` key."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from fairtrial.core.base import Frozen, Seconds
from fairtrial.core.errors import InputError
from fairtrial.core.hooks import Flag, RunMode

BASELINE_TRACES = 2000

Port = Annotated[int, Field(ge=0, le=65535)]


class Webhook(Frozen):
    """Where alerts are posted. A bare string is the URL."""

    url: str | None = None
    url_env: str | None = Field(None, description="The variable that holds a secret URL.")
    token_env: str | None = Field(None, description="The variable that holds a bearer token.")

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, given: Any) -> Any:
        return {"url": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("a webhook has one address. Give either url or url_env")
        return self


class MonitorSettings(Frozen):
    """How `run --follow` takes in, samples and watches live traces."""

    otlp_port: Port | None = Field(None, description="Receive OTLP/HTTP here, on 127.0.0.1.")
    metrics_port: Port | None = Field(None, description="Serve Prometheus text here, likewise.")
    sample: dict[str, Annotated[float, Field(gt=0, le=1)]] = Field(
        default_factory=dict, description="The share of traces that a metric scores; else all."
    )
    daily_cost: float | None = Field(
        None, gt=0, allow_inf_nan=False, description="Dollars for judges and embedders a UTC day."
    )
    baseline: int | str = Field(
        BASELINE_TRACES, description="A baseline's name, a run, or how many first traces."
    )
    window: int = Field(1000, ge=10, le=100_000, description="Traces in the rolling window.")
    webhook: Webhook | None = None
    redact: str | None = Field(None, description="file.py:name, a function from text to text.")
    quiet: Seconds = Field(5.0, description="The silence that ends a trace whose root has come.")
    max_wait: Seconds = Field(600.0, description="The silence that ends one with no root span.")

    @field_validator("baseline", mode="before")
    @classmethod
    def _names_or_counts(cls, given: Any) -> Any:
        if not (isinstance(given, str) or (type(given) is int and 10 <= given <= 1_000_000)):
            raise ValueError(
                "a baseline is a name, a run's id in quotes, or a number of traces. "
                "Give a number from 10 to 1000000"
            )
        return given


def _port(given: str) -> int:
    if not given.isdecimal() or int(given) > 65535:
        raise ValueError("give a port from 0 to 65535.")
    return int(given)


def _claims(path: Path, flags: Mapping[str, Any]) -> bool:
    if not flags["follow"] and (flags["otlp_port"], flags["metrics_port"]) != (None, None):
        raise InputError("--otlp-port and --metrics-port go with --follow. Add it.")
    return bool(flags["follow"])


RUN_MODE = RunMode(
    flags=(
        Flag("follow", "Score traces as they arrive, until stopped."),
        Flag("otlp_port", "With --follow: receive spans here.", "N", _port),
        Flag("metrics_port", "With --follow: serve Prometheus here.", "N", _port),
    ),
    claims=_claims,
    run="features.monitor.cli:follow_suite",
)
