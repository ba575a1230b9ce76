"""What each gate asks of each variant: on which cases, and against which baseline."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass

from fairtrial.analysis.sides import Pair, Side, baseline_side, join_cases, split_variant
from fairtrial.core.gate import Gate
from fairtrial.core.score import Scale
from fairtrial.store.baselines import find_baseline
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import Positions, cases_of


@dataclass(frozen=True, slots=True)
class GateCheck:
    """One gate, for one variant."""

    gate: Gate
    run: StoredRun
    side: Side
    """The variant, narrowed to the gate's slice."""
    baseline: Side | None

    @property
    def metric(self) -> str:
        assert self.gate.metric is not None
        return self.gate.metric

    @property
    def scale(self) -> Scale:
        return self.side.metrics[self.metric].scale

    def pairs(self) -> Iterator[Pair]:
        """The slice's cases with the baseline's, and the baseline's cases that the run has lost."""
        assert self.baseline is not None
        if self.baseline.shares_run_with(self.side):
            yield from join_cases(self.baseline, self.side, self.metric)
            return
        filtered = self.run.record.is_filtered
        chosen = None if self.side.only is None else set(self.side.only)
        whole = Side(self.side.name, self.run, self.side.variant)
        for before, after in join_cases(self.baseline, whole, self.metric):
            if (chosen is None or after.position in chosen) if after else not filtered:
                yield before, after


def checks_of(run: StoredRun) -> list[list[GateCheck]]:
    """For each of the run's gates, a check for each variant that it holds for."""
    gates = run.record.gates
    slices: list[Positions] = [None] * len(gates)
    if sliced := {index: array("I") for index, gate in enumerate(gates) if gate.is_sliced}:
        for position, case in cases_of(run):
            for index, positions in sliced.items():
                if gates[index].covers(case):
                    positions.append(position)
        slices = [sliced.get(index) for index in range(len(gates))]
    return [
        [
            GateCheck(gate, run, Side(name, run, name, only), _baseline(run, gate, name))
            for name in run.record.held_to(gate)
        ]
        for gate, only in zip(gates, slices, strict=True)
    ]


def _baseline(run: StoredRun, gate: Gate, variant: str) -> Side | None:
    if gate.baseline is None:
        return None
    if gate.baseline not in run.record.baselines:
        return Side(gate.baseline, run, gate.baseline)
    pinned = find_baseline(run.db, run.record.baselines[gate.baseline])
    assert pinned is not None
    return baseline_side(
        pinned, *split_variant(gate.baseline), against=variant, store=run.store_path
    )
