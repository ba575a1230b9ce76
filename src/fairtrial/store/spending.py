"""A running total of paid calls that remembers how many had no known count or price."""

from dataclasses import dataclass
from typing import Literal

from fairtrial.core.usage import Usage

Payee = Literal["target", "judge"]


@dataclass(slots=True)
class Spending:
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float = 0.0
    unknown_tokens: int = 0
    unknown_cost: int = 0

    def add(self, usage: Usage) -> None:
        self.calls += 1
        self.input_tokens += usage.input_tokens or 0
        self.output_tokens += usage.output_tokens or 0
        self.cost_usd += usage.cost_usd or 0.0
        self.unknown_tokens += usage.input_tokens is None or usage.output_tokens is None
        self.unknown_cost += usage.cost_usd is None

    def counts(self) -> tuple[float, ...]:
        """Its fields in order, which is that of the store's columns."""
        return tuple(getattr(self, name) for name in self.__match_args__)
