"""Make a run a baseline: a name in the store, or a file to commit."""

from collections.abc import Sequence
from pathlib import Path

from fairtrial.analysis.sides import Side
from fairtrial.core.errors import InputError
from fairtrial.core.gate import DEFAULT_ROUNDS
from fairtrial.core.numbers import count_of
from fairtrial.store import baselines
from fairtrial.store.baselines import check_baseline_path, is_file_name, write_baseline
from fairtrial.store.stored_run import StoredRun
from fairtrial.store.tallies import most_repeats, tally_trials


def check_baseline_name(name: str) -> None:
    """Refuse a name that no baseline can have, or a file that must not be overwritten."""
    if is_file_name(name):
        check_baseline_path(Path(name))
    elif not name.strip() or name == "latest" or set(name) & set(":/\\"):
        raise InputError(
            f'"{name}" cannot name a baseline. Use a word other than latest, with no colon or '
            "slash, or a file's name that ends in .json."
        )


def can_be_promoted(run: StoredRun) -> bool:
    """Return whether a run of `--promote` has played every round, with a result for each trial."""
    rounds = run.record.rounds
    if rounds and rounds.whole < rounds.most and not run.record.options.get("rescore"):
        return False
    tallies = (tally_trials(run, variant) for variant in run.record.variants)
    return all(tally.ok and tally.scored == tally.total for tally in tallies)


def promote_run(run: StoredRun, variants: Sequence[str], name: str) -> None:
    """Copy these variants' per-case values into the baseline with this name."""
    tallies = [tally_trials(run, variant) for variant in variants]
    if lacking := sum(tally.total - tally.scored for tally in tallies):
        raise InputError(
            f"run {run.id} has no result for {count_of(lacking, 'trial')}, so it cannot be a "
            "baseline. Finish it with --resume, or promote a run that did not stop early."
        )
    check_baseline_name(name)
    if is_file_name(name):
        write_baseline(Path(name), run, variants)
    else:
        baselines.promote(run, variants, name)


def promote_sides(sides: Sequence[Side], name: str) -> tuple[str, ...]:
    """Promote the variants of one run, and return a warning if they have few trials a case."""
    run, variants = sides[0].source, [side.variant for side in sides]
    if not isinstance(run, StoredRun):
        raise InputError(f"--promote takes a run, and {sides[0].name} is a baseline. Name a run.")
    promote_run(run, variants, name)
    played = [variant for variant in variants if run.record.variants[variant].reads]
    fewest = min((most_repeats(run, variant) for variant in played), default=DEFAULT_ROUNDS)
    if fewest >= (run.record.rounds.most if run.record.rounds else DEFAULT_ROUNDS):
        return ()
    return (
        f"This baseline has {count_of(fewest, 'trial')} a case. If the system varies from run to "
        "run, a gate then holds only against these recorded scores, and may pass a real drop. "
        f"To record the noise too: fairtrial run --promote {name}",
    )
