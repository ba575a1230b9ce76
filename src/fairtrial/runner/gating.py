"""Check a suite's gates against the run that is about to start."""

from collections.abc import Collection
from pathlib import Path

from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.gate import Gate
from fairtrial.metrics.lineup import Lineup
from fairtrial.runner.variants import no_such_variant
from fairtrial.store.record import RunRecord
from fairtrial.store.spool import Spool
from fairtrial.suite.model import Suite


def with_gates(
    record: RunRecord, suite: Suite, lineup: Lineup, spool: Spool, store: Path
) -> RunRecord:
    """The record with the gates that hold for its variants. The store need not exist yet."""
    gates, notices = [], []
    for index, gate in enumerate(suite.gates):
        if problem := _fault_of(gate, lineup, [*record.variants, *suite.named_variants]):
            raise InputError(problem, suite.place("gates", index))
        if gate.variant is None or gate.variant in record.variants:
            gates.append(gate)
        else:
            notices.append(f'The gate "{gate}" is left out with its variant.')
    return record.model_copy(update={"gates": tuple(gates), "notices": (*record.notices, *notices)})


def _fault_of(gate: Gate, lineup: Lineup, variants: Collection[str]) -> str | None:
    if gate.variant is not None and gate.variant not in variants:
        return no_such_variant(gate.variant, variants)
    if gate.metric is None:
        return None
    if gate.metric not in lineup.by_name:
        by_source = {metric.source: name for name, metric in lineup.by_name.items()}
        hint = did_you_mean(by_source.get(gate.metric, gate.metric), lineup.by_name)
        return (
            f'this gate reads "{gate.metric}", which is not among the metrics.'
            f"{hint or ' Add it to them.'}"
        )
    scale = lineup.by_name[gate.metric].scale
    for limit in (gate.min, gate.max):
        if limit is not None and not scale.holds(limit):
            return (
                f"this gate's limit is {limit:g}, and the range of {gate.metric} is "
                f"{scale.range_text}. Give a limit within it."
            )
    return None
