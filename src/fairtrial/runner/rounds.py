"""Replay a run in whole rounds until its gates are settled, and then confirm the changed cases.

Every decision is made from the stored run alone, so a resumed run gets the same trials.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.changes import CONFIRMING_TRIALS, Split, Splits
from fairtrial.analysis.gates.checks import GateCheck, checks_of
from fairtrial.analysis.gates.evaluate import evaluate_gates
from fairtrial.analysis.promote import can_be_promoted, promote_run
from fairtrial.analysis.sides import Side
from fairtrial.runner.options import RunOptions
from fairtrial.store.baselines import is_file_name
from fairtrial.store.record import Rounds, RunRecord
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import tally_trials
from fairtrial.suite.model import Suite

MOST_CONFIRMED = 5


def plan_rounds(
    record: RunRecord, suite: Suite, live: Collection[str], rescored: RunRecord | None
) -> RunRecord:
    """Return the record with its `rounds`. `live` are the variants that can be played."""
    if rescored and rescored.rounds:  # Its looks were paid for, and its extra trials stay extra.
        return record.model_copy(update={"rounds": rescored.rounds})
    options = RunOptions.model_validate(record.options)
    one_look = record.model_copy(update={"rounds": Rounds()})
    gates = [] if options.stop_early else list(filter(one_look.asks_about_suite, record.gates))
    compared = {
        name
        for gate in gates
        for name in record.held_to(gate)
        if gate.baseline or record.base_for(name)
    }
    if not options.promote:
        if not gates:
            return record
        if options.shard or options.only_failed or compared.isdisjoint(live):
            return one_look
    alone = {*record.base.same, *record.base.absent} if record.base else set()
    idle = alone - compared - {gate.baseline for gate in gates}
    first = options.repeats or suite.repeats
    rounds = Rounds(
        replayed=tuple(name for name in record.variants if name in live and name not in idle),
        first=first,
        whole=first,
        most=max(first, options.rounds or suite.rounds),
    )
    return record.model_copy(update={"rounds": rounds if rounds.replayed else Rounds()})


class Replay(NamedTuple):
    """The trials to play next."""

    slots: set[Slot]
    is_round: bool


def next_replay(run: StoredRun) -> Replay | None:
    """Return the next round, or else the next trials that confirm changed cases, if any."""
    record = run.record
    if record.rounds is None or not record.rounds.replayed or record.options.get("rescore"):
        return None
    checks = checks_of(run)
    if record.rounds.whole < record.rounds.most and (
        _is_worth_recording(run) if record.options.get("promote") else evaluate_gates(checks)[1]
    ):
        slots = {
            Slot(position, variant, record.rounds.whole)
            for position, _, _ in run.case_keys()
            for variant in record.rounds.replayed
        }
        return Replay(slots, is_round=True)
    slots = set(_confirming_trials(run, record.rounds, checks))
    return Replay(slots, is_round=False) if slots else None


def _is_worth_recording(run: StoredRun) -> bool:
    """Return whether every variant works, and most of its trials have a result."""
    tallies = (tally_trials(run, variant) for variant in run.record.variants)
    return all(each.ok and each.passed + each.did_not_pass > each.total / 2 for each in tallies)


def baseline_name(record: RunRecord, suite: Suite) -> str | None:
    """Return what `--promote` names. A file's path starts from where the run was started."""
    name: str | None = record.options.get("promote")
    is_elsewhere = name and is_file_name(name) and suite.working_folder != Path.cwd()
    return str(suite.working_folder / name) if name and is_elsewhere else name


def promote_if_whole(run: StoredRun, suite: Suite) -> None:
    """Save the baseline that `--promote` asks for, if the run has all that a baseline needs."""
    if (name := baseline_name(run.record, suite)) and can_be_promoted(run):
        promote_run(run, list(run.record.variants), name)


def _confirming_trials(
    run: StoredRun, rounds: Rounds, checks: list[list[GateCheck]]
) -> Iterator[Slot]:
    """Yield one more trial a live side for each case whose change is still being confirmed."""
    wanted = CONFIRMING_TRIALS - rounds.whole
    # What the rounds left of the ceiling that the user was told.
    spare = (rounds.most - rounds.whole) * run.record.cases * len(rounds.replayed)
    if wanted <= 0 or not spare:
        return
    planned = Counter(trial.slot[:2] for trial in run.plan(extra=True))
    for baseline, variant in _replayed_pairs(run, checks):
        live = [side.variant for side in (baseline, variant) if side.is_replayed]
        suspects = _gated_first(_suspects(baseline, variant), variant, checks)
        chosen = suspects[: min(MOST_CONFIRMED, spare // (wanted * len(live)))]
        spare -= len(chosen) * wanted * len(live)
        still_large = {
            (split.position, split.metric)
            for split in (Splits.of_every_trial(baseline, variant).found if chosen else ())
            if split.is_large
        }
        for split in chosen:
            repeat = min(planned[split.position, name] for name in live)
            if repeat < CONFIRMING_TRIALS and (split.position, split.metric) in still_large:
                yield from (Slot(split.position, name, repeat) for name in live)


def _replayed_pairs(run: StoredRun, checks: list[list[GateCheck]]) -> list[tuple[Side, Side]]:
    """Return each replayed variant that a gate holds to a baseline, with the first such."""
    pairs: dict[str, tuple[Side, Side]] = {}
    for check in (check for of_gate in checks for check in of_gate):
        if check.baseline and check.side.is_replayed:
            name = check.side.name
            pairs.setdefault(name, (check.baseline, Side(name, run, name)))
    return list(pairs.values())


def _gated_first(splits: list[Split], variant: Side, checks: list[list[GateCheck]]) -> list[Split]:
    """Return the splits with losses still first, and among those the cases that a gate reads."""
    slices = [
        check.side.only
        for of_gate in checks
        for check in of_gate
        if check.baseline and check.side.name == variant.name
    ]
    if None in slices:
        return splits
    gated = {position for positions in slices for position in positions or ()}
    return sorted(splits, key=lambda split: (split.gap > 0, split.position not in gated))


def _suspects(baseline: Side, variant: Side) -> list[Split]:
    """Return the large changes that more trials could confirm: losses first, and largest first."""
    splits = Splits(baseline, variant)

    def could_be_confirmed(split: Split) -> bool:
        had = CONFIRMING_TRIALS if baseline.is_replayed else split.baseline_trials
        perfect = split._replace(
            baseline_passes=had, baseline_trials=had, passes=0, trials=CONFIRMING_TRIALS
        )
        return perfect.p_value <= splits.threshold

    large = sorted(
        (split for split in splits.found if split.is_large and could_be_confirmed(split)),
        key=lambda split: (split.gap > 0, -abs(split.gap), split.position),
    )
    by_case: dict[int, Split] = {}
    for split in large:
        by_case.setdefault(split.position, split)
    return list(by_case.values())
