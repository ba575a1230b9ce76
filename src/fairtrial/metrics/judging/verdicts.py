"""Replies that many metrics share, and the step from labels to a number."""

from collections.abc import Iterable, Sized
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, WithJsonSchema

from fairtrial.core.score import Reading
from fairtrial.metrics.notes import not_applicable

DEGREES = {"not_at_all": 0.0, "barely": 0.25, "partly": 0.5, "mostly": 0.75, "fully": 1.0}


def value_of_degree(label: Any) -> float:
    if (
        isinstance(label, str)
        and (value := DEGREES.get(label.replace(" ", "_").lower())) is not None
    ):
        return value
    raise ValueError(f"should be one of {', '.join(DEGREES)}")


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("should not be empty")
    return text.strip()


DEGREE_LABELS = WithJsonSchema({"type": "string", "enum": list(DEGREES)})
Degree = Annotated[float, BeforeValidator(value_of_degree), DEGREE_LABELS]
Text = Annotated[str, AfterValidator(_not_blank)]


class Reasoned(BaseModel):
    # A schema's fields are filled in order, so a judge gives its reason before it decides.
    reason: str = ""


class YesOrNo(Reasoned):
    label: Literal["yes", "no"]

    @property
    def yes(self) -> bool:
        return self.label == "yes"


class Rated(Reasoned):
    rating: Degree

    def reading(self) -> Reading:
        return Reading(self.rating, self.reason or None)


def ratio(
    hits: Sized, *, among: Sized, reason: str | None = None, parts: Any = None
) -> float | None:
    """The share as a `Reading` with its numerator and denominator; `None` among nothing."""
    if not len(among):
        return not_applicable(reason or "there is nothing to count")
    share = len(hits) / len(among)
    return Reading(share, reason, numerator=len(hits), denominator=len(among), parts=parts)


def listing(heading: str, texts: Iterable[str]) -> str | None:
    """A score's reason that names what fell short; `None` if nothing did."""
    listed = "; ".join(text.rstrip(".") for text in texts)
    return f"{heading}: {listed}." if listed else None
