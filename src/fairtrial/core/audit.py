"""What an audit holds its metrics to."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from fairtrial.core.frozen import Frozen

Classification = Literal["qualitative-only", "insufficient-data", "needs-ground-truth"]


class Insight(Frozen):
    """Something that was noticed about an agent, in words."""

    id: str
    title: str
    text: str = ""
    status: str | None = None
    evidence: tuple[str, ...] = ()


class KnownTrace(Frozen):
    """The traces of a case, or only some of them. A bare id is the case."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    case: str
    variant: str | None = None
    repeat: int | None = Field(None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, given: Any) -> Any:
        return {"case": given} if isinstance(given, str | int | float) else given

    def __str__(self) -> str:
        variant = "" if self.variant is None else f" of {self.variant}"
        return self.case + variant + ("" if self.repeat is None else f", repeat {self.repeat}")


_KnownTraces = Annotated[
    tuple[Annotated[KnownTrace, BeforeValidator(lambda one: one, str | int | KnownTrace)], ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]


class Expected(Frozen):
    """A metric fires on a trace in which its numerator is above zero."""

    fires: _KnownTraces = Field((), description="Cases that it must fire on.")
    silent: _KnownTraces = Field((), description="Cases that it must not fire on.")


class Unmeasurable(Frozen):
    classification: Classification
    reason: str = Field(min_length=1)


class AuditRules(Frozen):
    min_events: int = Field(5, ge=1, description="With fewer, a metric is directional-only.")
    max_overlap: float = Field(
        0.7, ge=0, le=1, description="Flag two metrics that share more of their events than this."
    )
    unranked: tuple[str, ...] = Field((), description="Metrics to count, but not to rank.")
    justify: dict[str, str] = Field(
        default_factory=dict, description="For a metric at 0% or 100%, why that is plausible."
    )
    expect: dict[str, Expected] = Field(
        default_factory=dict, description="For a metric, the traces whose result is known."
    )
    measures: dict[str, str] = Field(
        default_factory=dict, description="For an insight's id, the metric that measures it."
    )
    unmeasurable: dict[str, Unmeasurable] = Field(
        default_factory=dict, description="For an insight's id, why no metric can measure it."
    )


class AuditRecord(AuditRules):
    """The rules as a run keeps them, with the insights themselves in place of their file."""

    insights: tuple[Insight, ...] = ()
