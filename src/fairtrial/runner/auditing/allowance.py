"""Hold a proposal's drafting, and all its runs, to one `--max-cost`."""

import math
from dataclasses import dataclass, field

from fairtrial.analysis.figures import money
from fairtrial.core.usage import Usage
from fairtrial.store.spending import Spending


@dataclass(slots=True)
class Allowance:
    cap: float | None
    drafting: list[Usage] = field(default_factory=list)
    """One for each call."""
    runs: list[Spending] = field(default_factory=list)

    @property
    def calls(self) -> int:
        return len(self.drafting) + sum(run.calls for run in self.runs)

    @property
    def cost(self) -> float | None:
        """`None` if the cost of any call is unknown."""
        costs = [call.cost_usd for call in self.drafting]
        costs += [None if run.unknown_cost else run.cost_usd for run in self.runs]
        return None if None in costs else math.fsum(filter(None, costs))

    @property
    def left(self) -> float | None:
        """The cap for the next run. Ask `refusal` first."""
        return None if self.cap is None else self.cap - (self.cost or 0)

    def refusal(self, *, to_draft: bool) -> str | None:
        """Why the next draft, or else the next run, may not start.

        A draft is reckoned at the dearest drafting call so far.
        """
        if self.cap is None:
            return None
        if self.cost is None:
            return "a call's cost is unknown, so --max-cost cannot be kept"
        dearest = max((call.cost_usd or 0 for call in self.drafting), default=0)
        if self.cost + (dearest if to_draft else 0) >= self.cap:
            return f"it reached --max-cost, {money(self.cap)}"
        return None
