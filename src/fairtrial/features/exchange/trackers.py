"""What the trackers share: a run's parameters and figures, its archive, and foreign records.

An archive holds one whole variant, so that a run can be imported back. The first line is a
`Heading`, and each later line is a trial with its images and files.
"""

import base64
import filecmp
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from fairtrial.analysis.repeats import Reliability
from fairtrial.analysis.report import report_on
from fairtrial.analysis.results import Report
from fairtrial.core.atomic import replacing
from fairtrial.core.base import Frozen
from fairtrial.core.case import Case, Trial
from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text, from_json, to_json, without_nulls
from fairtrial.core.score import Score
from fairtrial.core.trace import Trace, TraceBuilder
from fairtrial.formats.row import ROLE_NAMES
from fairtrial.logs.trials import failure_from, status_of
from fairtrial.runner.external import Results, reading
from fairtrial.store.record import MetricRecord, RunRecord
from fairtrial.store.stored_run import StoredRun

Name = tuple[str, ...]
"""A figure's name in parts, since each tracker has its own rules for joining them."""

_OF_A_COMPARISON = {"pairs", "difference", "low", "high", "p_value", "p_holm"}


def final_report(run: StoredRun) -> Report:
    """Return the run's report, or raise `InputError` if the run has not ended."""
    if run.state == "running":
        raise InputError(f"run {run.id} is still running. Export it when it has ended.")
    return report_on(run)


def trials_of(run: StoredRun, variant: str) -> Iterator[Trial]:
    return (run.trial(one) for one in run.plan() if one.variant == variant and one.trace)


def traced_trials(run: StoredRun, variant: str) -> Iterator[Trial]:
    """Yield the trials that a tracker gets a trace of. A resume replaces the unavailable ones."""
    return (trial for trial in trials_of(run, variant) if trial.trace.status != "unavailable")


def stale_keys(theirs: Iterable[str], ours: Iterable[str]) -> list[str]:
    """Return the tracker's keys that an earlier export of the same metrics may have written."""
    groups = {key.partition("/")[0] for key in ours}
    return [key for key in theirs if key.partition("/")[0] in groups]


def title(run: StoredRun, variant: str) -> str:
    return f"{run.record.suite}-{variant}-{run.id}"


def parameters(run: StoredRun, variant: str) -> dict[str, Any]:
    """Return a variant's parameters, none of which changes when the run is resumed."""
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
    return without_nulls(given)


def figures(report: Report, variant: str) -> dict[Name, float]:
    """Return each mean with its interval and counts. An unknown figure is left out."""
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


def untraced_notices(report: Report) -> list[str]:
    """Return a notice about the trials that a resume would play, if there are any."""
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
    found: dict[Name, float] = {}
    for key, value in counts.model_dump(include=only, exclude_none=True).items():
        if isinstance(value, dict):
            found |= {(*name, key, inner): count for inner, count in value.items()}
        else:
            figure = int(value) if isinstance(value, bool) else value
            found[name if key == "value" else (*name, key)] = figure
    return found


ARCHIVE = "fairtrial.jsonl"
_NOT_SCORED = Score(status="error", reason="it had not been scored when the run was exported")


class Heading(Frozen):
    version: Literal[1]
    run: str
    variant: str
    record: RunRecord
    not_run: int
    stopped_early: bool


def heading_of(run: StoredRun, report: Report, variant: str) -> Heading:
    return Heading(
        version=1,
        run=run.id,
        variant=variant,
        record=run.record,
        not_run=report.variants[variant].trials.not_run,
        stopped_early=report.early_stop is not None,
    )


def write_archive(run: StoredRun, report: Report, variant: str, folder: Path) -> Path:
    path = folder / ARCHIVE
    with path.open("w", encoding="utf-8", newline="") as out:
        out.write(f"{heading_of(run, report, variant).to_json()}\n")
        for trial in trials_of(run, variant):
            out.write(f"{pack_trial(trial)}\n")
    return path


def read_heading(path: Path) -> Heading:
    with path.open("rb") as file, reading(f"{path.name}:1", "archive of a run"):
        return Heading.from_json(file.readline().decode())


def read_archives(tool: str, paths: Sequence[Path]) -> Results:
    """Read a run back from the archives of its variants."""
    headings = [read_heading(path) for path in paths]
    results = empty_results(tool, headings)
    metrics = headings[0].record.metrics
    results.trials = (with_gaps_marked(trial, metrics) for path in paths for trial in _trials(path))
    return results


def empty_results(tool: str, headings: Sequence[Heading]) -> Results:
    """Return results with no trials yet. The metrics keep their fingerprints, so runs pair."""
    first, record = headings[0], headings[0].record
    notices = []
    if absent := record.variants.keys() - {heading.variant for heading in headings}:
        notices.append(f"The run had other variants too: {', '.join(sorted(absent))}.")
    if not_run := sum(heading.not_run for heading in headings):
        notices.append(f"{not_run} planned trials had not been played, and are not counted here.")
    if first.stopped_early:
        notices.append("The run had stopped early, which the intervals here do not allow for.")
    return Results(
        tool=tool,
        suite=record.suite,
        origin=first.run,
        metrics=dict(record.metrics),
        models={name: one.model for name, one in record.variants.items() if one.model},
        description=record.description,
        tags=record.tags,
        notices=notices,
    )


def pack_trial(trial: Trial) -> str:
    """Return the trial as JSON, with the images and files of its case and its trace."""
    blobs = {"case_blobs": _encoded(trial.case.blobs), "trace_blobs": _encoded(trial.trace.blobs)}
    return f'{to_json(blobs).removesuffix("}")},"trial":{trial.to_json()}}}'


def unpack_trial(text: str | bytes) -> Trial:
    line = from_json(text)
    trial = Trial.model_validate(line["trial"])
    trial.case.blobs.update(_decoded(line["case_blobs"]))
    trial.trace.blobs.update(_decoded(line["trace_blobs"]))
    return trial


def with_gaps_marked(trial: Trial, metrics: dict[str, MetricRecord]) -> Trial:
    """Mark missing scores as errors, so that they are not imported as not applicable."""
    gaps = {name: _NOT_SCORED for name, metric in metrics.items() if not metric.per_case}
    return trial.model_copy(update={"scores": gaps | trial.scores})


def _trials(path: Path) -> Iterator[Trial]:
    with path.open("rb") as file:
        file.readline()
        for number, line in enumerate(file, 2):
            with reading(f"{path.name}:{number}", "trial"):
                trial = unpack_trial(line)
            yield trial


def _encoded(blobs: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in blobs.items()}


def _decoded(blobs: dict[str, Any]) -> dict[str, bytes]:
    return {name: base64.b64decode(text) for name, text in blobs.items()}


def write_case_file(rows: Iterable[dict[str, Any]], path: Path) -> int:
    """Write every row or none, and return how many. A file that differs is not replaced."""
    if path.suffix.lower() != ".jsonl":
        raise InputError("cases are written as JSON lines. End the name in .jsonl.", str(path))
    seen: Counter[str] = Counter()
    with replacing(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as out:
            for row in rows:
                out.write(f"{to_json(_with_own_id(row, seen))}\n")
        if not seen:
            raise InputError("the dataset has no rows. Name another.")
        if path.exists() and not filecmp.cmp(draft, path, shallow=False):
            raise InputError("this file exists and differs. Remove it, or name another.", str(path))
    return seen.total()


def _with_own_id(row: dict[str, Any], seen: Counter[str]) -> dict[str, Any]:
    """Make a row's id unique, since a dataset may hold several versions of a case."""
    name = str(row.get("id") or "")
    seen[name] += 1
    return row | {"id": f"{name}~{seen[name]}"} if name and seen[name] > 1 else row


_INPUT_KEYS = (*ROLE_NAMES["input"], "messages")
_WORDS = {"yes": 1.0, "true": 1.0, "pass": 1.0, "no": 0.0, "false": 0.0, "fail": 0.0}


def input_from(inputs: Any) -> Any:
    """Unwrap an input such as `{"question": "Why?"}`. Any other object stays whole."""
    is_bare = isinstance(inputs, dict) and len(inputs) == 1 and next(iter(inputs)) in _INPUT_KEYS
    return only_value(inputs) if is_bare else inputs


def only_value(outputs: Any) -> Any:
    """Unwrap an object of one key, or return `None` for an empty object."""
    if isinstance(outputs, dict) and len(outputs) <= 1:
        return next(iter(outputs.values()), None)
    return outputs


def case_row(case: Case) -> dict[str, Any]:
    """Return the case as a line of a case file."""
    row = case.model_dump(exclude_defaults=True, exclude={"fields", "written_reference"})
    return row | {name: value for name, value in case.fields.items() if name not in row}


def simple_trace(asked: Any, answer: Any, error: str | None, **fields: Any) -> Trace:
    """Return the trace of a call of which only the input and the answer are known."""
    builder = TraceBuilder()
    builder.message("user", as_text(asked))
    if answer is not None:
        builder.message("assistant", as_text(answer))
    if error is not None:
        builder.failures.append(failure_from(error))
    output = {} if answer is None or isinstance(answer, str) else {"answer": answer}
    return builder.build(status_of(builder), output=output, **fields)


def score_from(value: Any, reason: str | None, *, failed: bool = False) -> Score:
    """Return the score for a number, a boolean, or yes or no. Any other label is an error."""
    if failed:
        return Score(status="error", reason=reason or "the scorer failed")
    if value is None:
        return Score(status="not_applicable", reason=reason)
    number = _WORDS.get(value.strip().lower()) if isinstance(value, str) else value
    if isinstance(number, int | float):
        return Score(status="scored", value=float(number), reason=reason)
    problem = f'the recorded value is "{as_text(value)}", which is not a number'
    return Score(status="error", reason=f"{problem}: {reason}" if reason else problem)


def one_score_each(given: Mapping[str, Sequence[Score]]) -> dict[str, Score]:
    """Average the scores that share a name, unless one is an error."""
    return {name: _pooled(scores) for name, scores in given.items()}


def _pooled(scores: Sequence[Score]) -> Score:
    values = [score.value for score in scores if score.value is not None]
    errors = [score for score in scores if score.status == "error"]
    if errors or len(scores) == 1 or not values:
        return (errors or scores)[0]
    parts = [score.model_dump(exclude_defaults=True) for score in scores]
    reason = f"the mean of {len(values)} recorded scores"
    return Score(status="scored", value=fmean(values), reason=reason, parts=parts)
