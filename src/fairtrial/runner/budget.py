"""Hold a run to `--max-cost`."""

import asyncio
from collections import Counter
from collections.abc import Collection, Mapping

from fairtrial.analysis.figures import money
from fairtrial.store.spending import Payee, Spending

CAP_REACHED = "it reached --max-cost"
# After this many replies with no token counts and none with any, the cap cannot be kept.
_BLIND_CALLS = 3


class Budget:
    """Lets work start only while the cap has room for it and for all that is under way.

    Each piece is reckoned at the dearest of its kind so far, and until one has a cost they go one
    at a time. So only work that costs more than any before it can pass the cap.
    """

    def __init__(
        self, cap: float, spent: Mapping[Payee, Spending], priced: Collection[Payee]
    ) -> None:
        self._cap = cap
        self._spent = spent
        self._dearest: dict[Payee, float] = dict.fromkeys(priced, 0.0)
        self._under_way: Counter[Payee] = Counter()
        self._settled = asyncio.Event()

    async def admit(self, payee: Payee) -> str | None:
        """Wait for room, and then call `settle` after the work. Or say why there will be none."""
        while True:
            if self._is_blind():
                return "its replies have no token counts, so --max-cost cannot be kept"
            room, cost = self._cap - self._reckoned(), self._dearest.get(payee, 0.0)
            reserved = sum(self._under_way[each] * dear for each, dear in self._dearest.items())
            probing = any(
                self._under_way[each] and not dear for each, dear in self._dearest.items()
            )
            if room > 0 and reserved + cost <= room and not probing:
                self._under_way[payee] += 1
                return None
            if not self._under_way.total():
                return f"{CAP_REACHED}, {money(self._cap)}"
            self._settled.clear()
            await self._settled.wait()

    def settle(self, payee: Payee, cost: float) -> None:
        self._under_way[payee] -= 1
        if payee in self._dearest or cost:
            self._dearest[payee] = max(self._dearest.get(payee, 0.0), cost)
        self._settled.set()

    def _reckoned(self) -> float:
        """What was spent, with each call of unknown cost taken as the dearest."""
        return sum(
            spent.cost_usd + spent.unknown_cost * self._dearest.get(payee, 0.0)
            for payee, spent in self._spent.items()
        )

    def _is_blind(self) -> bool:
        return any(
            self._spent[payee].calls == self._spent[payee].unknown_cost >= _BLIND_CALLS
            for payee in self._dearest
        )
