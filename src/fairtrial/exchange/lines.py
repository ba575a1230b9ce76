"""A run's trials, one a line."""

import json
from collections.abc import Iterable
from typing import Any, TextIO

from fairtrial.core.trial import Trial
from fairtrial.render.spreadsheet import write_rows
from fairtrial.store.run import StoredRun

_TRIAL_COLUMNS = ("case", "variant", "repeat", "status", "passed", "input", "reference", "answer")
_USAGE_COLUMNS = ("input_tokens", "output_tokens", "cost_usd")
_SCORE_COLUMNS = {"": "value", ".status": "status", ".reason": "reason"}


def trial_line(trial: Trial) -> dict[str, Any]:
    """The object that `export --format jsonl` prints for a trial."""
    case, trace = trial.case, trial.trace
    return {
        **_facts(trial),
        "scores": {
            name: {"status": score.status, "value": score.value, "reason": score.reason}
            | score.model_dump(exclude_defaults=True)
            for name, score in trial.scores.items()
        },
        "trace": trace.model_dump() | {"usage": trace.usage.model_dump()},
        **case.model_dump(include={"group", "tags", "metadata", "fields"}, exclude_defaults=True),
    }


def write_jsonl(run: StoredRun, out: TextIO) -> None:
    for trial in run.trials():
        out.write(f"{_json_of(trial)}\n")


def write_json_list(trials: Iterable[Trial], out: TextIO) -> None:
    out.write("[")
    for index, trial in enumerate(trials):
        out.write(f"{',' if index else ''}\n{_json_of(trial)}")
    out.write("\n]\n")


def flat_row(trial: Trial, metrics: list[str]) -> dict[str, Any]:
    """A trial as one row of a table, with a value, a status and a reason for each metric."""
    usage = trial.trace.usage
    row = _facts(trial) | {"duration_ms": trial.trace.duration_ms}
    row |= {name: getattr(usage, name) for name in _USAGE_COLUMNS}
    for metric in metrics:
        score = trial.scores.get(metric)
        for suffix, field in _SCORE_COLUMNS.items():
            row[_column(metric) + suffix] = score and getattr(score, field)
    return row


def flat_columns(metrics: list[str]) -> list[str]:
    scores = [_column(metric) + suffix for metric in metrics for suffix in _SCORE_COLUMNS]
    return [*_TRIAL_COLUMNS, "duration_ms", *_USAGE_COLUMNS, *scores]


def write_csv(run: StoredRun, out: TextIO) -> None:
    metrics = list(run.record.metrics)
    rows = (flat_row(trial, metrics).values() for trial in run.trials())
    write_rows(flat_columns(metrics), rows, out)


def _facts(trial: Trial) -> dict[str, Any]:
    case, trace = trial.case, trial.trace
    facts = (case.id, trial.variant, trial.repeat, trace.status, trial.passed)
    return dict(
        zip(_TRIAL_COLUMNS, (*facts, case.input, case.reference, trace.answer), strict=True)
    )


def _column(metric: str) -> str:
    """A metric's name, unless a column of the trial's has it."""
    taken = metric in (*_TRIAL_COLUMNS, "duration_ms", *_USAGE_COLUMNS)
    return f"scores.{metric}" if taken else metric


def _json_of(trial: Trial) -> str:
    line = trial_line(trial)
    try:
        return json.dumps(line, allow_nan=False)
    except ValueError:  # NaN is not JSON, and most readers would refuse the whole line.
        return json.dumps(json.loads(json.dumps(line), parse_constant=lambda _: None))
