"""What a tracker shows of one variant: its parameters, and its figures by name."""

from collections.abc import Iterator
from typing import Any

from fairtrial.analysis.repeats import Reliability
from fairtrial.analysis.report import Report
from fairtrial.core.errors import InputError
from fairtrial.core.frozen import Frozen
from fairtrial.core.trial import Trial
from fairtrial.store.run import StoredRun

Name = tuple[str, ...]
"""A figure's name in parts, since each tracker has its own rules for joining them."""

_OF_A_COMPARISON = {"pairs", "difference", "low", "high", "p_value", "p_holm"}


def check_settled(run: StoredRun) -> None:
    if run.state == "running":
        raise InputError(f"run {run.id} is still running. Export it when it has ended.")


def trials_of(run: StoredRun, variant: str) -> Iterator[Trial]:
    return (run.trial(one) for one in run.plan() if one.variant == variant and one.trace)


def title(run: StoredRun, variant: str) -> str:
    return f"{run.record.suite}-{variant}-{run.id}"


def parameters(run: StoredRun, variant: str) -> dict[str, Any]:
    """What was tried. None of it changes when the run is resumed."""
    record, tried = run.record, run.record.variants[variant]
    given = {
        "run": run.id,
        "suite": record.suite,
        "variant": variant,
        "model": tried.model,
        "fingerprint": tried.fingerprint,
        "judge": record.judge,
        "git_commit": record.git_commit,
    }
    for name, prompt in tried.prompts.items():
        given |= {f"{name}_hash": prompt.hash, f"{name}_version": prompt.version}
    return {name: value for name, value in given.items() if value is not None}


def figures(report: Report, variant: str) -> dict[Name, float]:
    """Each mean with its interval and counts. One that is unknown is left out, and never 0."""
    result = report.variants[variant]
    found = _under(("run", "trials"), result.trials) | _under(("run", "usage"), result.usage)
    for metric, summary in result.metrics.items():
        found |= _under((metric,), summary)
    if result.repeats:
        found |= _of_repeats(("run",), result.repeats.trials)
        for metric, reliability in result.repeats.metrics.items():
            found |= _of_repeats((metric,), reliability)
    for compared in report.comparisons:
        if compared.variant == variant:
            name = (compared.metric, f"vs_{compared.baseline}")
            found |= _under(name, compared, _OF_A_COMPARISON)
    return found


def without_traces(report: Report) -> list[str]:
    """A notice about the trials that a resume would play, if there are any."""
    count = sum(one.trials.unavailable + one.trials.not_run for one in report.variants.values())
    notice = f"{count} of the trials were unavailable or not played, and have no trace there."
    return [notice] if count else []


def _of_repeats(name: Name, reliability: Reliability) -> dict[Name, float]:
    found: dict[Name, float] = {}
    for word, rates in (("pass_at", reliability.pass_at_k), ("pass_all", reliability.pass_all_k)):
        for k, rate in rates.items():
            found |= _under((*name, f"{word}_{k}"), rate)
    return found


def _under(name: Name, counts: Frozen, only: set[str] | None = None) -> dict[Name, float]:
    return {
        name if key == "value" else (*name, key): int(value) if isinstance(value, bool) else value
        for key, value in counts.model_dump(include=only, exclude_none=True).items()
    }
