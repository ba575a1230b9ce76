"""A gate: a condition that decides a run's verdict."""

from typing import Any, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from fairtrial.core.errors import did_you_mean
from fairtrial.core.frozen import Frozen

Verdict = Literal["pass", "fail", "inconclusive"]


class Gate(Frozen):
    """`all_pass`, or a metric with a `min` or a `max`."""

    all_pass: bool = Field(False, description="Every trial must pass.")
    metric: str | None = Field(None, description="The name that the metric is reported under.")
    min: FiniteFloat | None = Field(None, description="The lowest mean that passes.")
    max: FiniteFloat | None = Field(None, description="The highest mean that passes.")
    variant: str | None = Field(None, description="Hold only this variant to the gate.")
    confidence: float | None = Field(
        None, gt=0.5, lt=1, description="Read the interval at this level, and not the estimate."
    )
    min_scored: float | None = Field(
        None,
        ge=0,
        description="The share of trials (0 to 1), or above 1 the number of trials or events, "
        "that must have a score.",
    )

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        if given == "all_pass":
            return {"all_pass": True}
        if isinstance(given, str):
            raise ValueError(
                f'unknown gate "{given}".{did_you_mean(given, ["all_pass"])} '
                "A gate is all_pass, or such as {metric: exact, min: 0.8}"
            )
        return given

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        limits = [self.min, self.max]
        if self.all_pass:
            if any(part is not None for part in (self.metric, self.confidence, *limits)):
                raise ValueError("all_pass takes no metric or limit. Make those a second gate")
        elif self.metric is None or all(limit is None for limit in limits):
            raise ValueError("a gate needs a metric and a limit, as in {metric: exact, min: 0.8}")
        elif self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("this gate's min is above its max, so nothing can pass. Swap them")
        return self

    def __str__(self) -> str:
        if self.all_pass:
            text = "all_pass"
        elif self.max is None:
            text = f"{self.metric} >= {self.min:g}"
        elif self.min is None:
            text = f"{self.metric} <= {self.max:g}"
        else:
            text = f"{self.min:g} <= {self.metric} <= {self.max:g}"
        if self.confidence is not None:
            text += f" at {self.confidence * 100:g}% confidence"
        return f"{text} for {self.variant}" if self.variant else text
