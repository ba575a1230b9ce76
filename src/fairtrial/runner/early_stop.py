"""Stop a run once its gates are decided, and limit how far play runs ahead of the results."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from fairtrial.analysis.gates.early_stop import Sequences
from fairtrial.store.stop_reason import SETTLED
from fairtrial.store.stored_run import StoredRun

# Long enough for the writer to commit the scores that have just come in.
_COMMIT_SECONDS = 0.005
# A long run may lead by this share of what is done, so that one slow case seldom holds it up.
_LEAD_SHARE = 0.25


@dataclass(slots=True)
class _Case:
    position: int
    trials_before: int
    open_trials: int = 0


class EarlyStopper:
    """Reads results in plan order, and holds back work far past a slow case."""

    def __init__(self, run: StoredRun, concurrency: int, stop: Callable[[str], None]) -> None:
        self._sequences = Sequences(run)
        self._stop = stop
        self._min_lead = 2 * concurrency
        self._cases: dict[int, _Case] = {}
        """In plan order, from the first that is not finished."""
        self._begun = self._read = 0
        self._ended = self._any_lead = False
        self._changed, self._progressed = asyncio.Event(), asyncio.Event()

    async def begin(self, position: int) -> None:
        """Note the plan's next trial, and wait until it may start or the run has stopped."""
        case = self._cases.setdefault(position, _Case(position, self._begun))
        case.open_trials += 1
        self._begun += 1
        if self._begun == 1:  # An earlier invocation may have settled everything.
            self._read_results(case)
        self._changed.set()
        while (
            not (self._ended or self._any_lead)
            and case.trials_before - self._read >= self._max_lead()
        ):
            await self._progressed.wait()

    def finish(self, position: int) -> None:
        self._cases[position].open_trials -= 1
        self._changed.set()

    def allow_any_lead(self, allowed: bool) -> None:
        """Let trials start however far ahead, while an earlier result waits on a later one."""
        self._any_lead = allowed
        if allowed:
            self._progressed.set()
            self._progressed.clear()

    async def watch(self) -> None:
        """Read results as they are committed, until `end` is called."""
        while not self._ended:
            await self._changed.wait()
            self._changed.clear()
            if not self._ended:
                first_open = self._first_open()
                await asyncio.sleep(_COMMIT_SECONDS)
                self._read_results(first_open)

    def end(self) -> None:
        self._ended = True
        self._changed.set()
        self._progressed.set()

    def _first_open(self) -> _Case:
        """Return the first unfinished case. The newest case counts, as more trials may follow."""
        while not (case := next(iter(self._cases.values()))).open_trials and len(self._cases) > 1:
            del self._cases[case.position]
        return case

    def _read_results(self, first_open: _Case) -> None:
        if self._sequences.read(first_open.position):
            self._stop(SETTLED.text)
        self._read = first_open.trials_before
        self._progressed.set()
        self._progressed.clear()

    def _max_lead(self) -> float:
        return max(self._min_lead, _LEAD_SHARE * self._read)
