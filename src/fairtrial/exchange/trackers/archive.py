"""One variant of a run, whole, in a file that goes with it to a tracker and can come back.

The first line is a `Heading`. Each later line is a trial, with its images and files.
"""

import base64
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from fairtrial.analysis.report import Report
from fairtrial.core.frozen import Frozen
from fairtrial.core.jsontext import from_json, to_json
from fairtrial.core.score import Score
from fairtrial.core.trial import Trial
from fairtrial.exchange.importing import Results, reading
from fairtrial.exchange.trackers.figures import trials_of
from fairtrial.store.record import MetricRecord, RunRecord
from fairtrial.store.run import StoredRun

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
            out.write(f"{packed(trial)}\n")
    return path


def read_heading(path: Path) -> Heading:
    with path.open("rb") as file, reading(f"{path.name}:1", "archive of a run"):
        return Heading.from_json(file.readline().decode())


def read_archives(tool: str, paths: Sequence[Path]) -> Results:
    """The run whose variants these are."""
    headings = [read_heading(path) for path in paths]
    results = results_under(tool, headings)
    metrics = headings[0].record.metrics
    results.trials = (with_gaps_marked(trial, metrics) for path in paths for trial in _trials(path))
    return results


def results_under(tool: str, headings: Sequence[Heading]) -> Results:
    """Results with no trials yet. The metrics keep their fingerprints, so the runs pair."""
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


def packed(trial: Trial) -> str:
    """The trial as JSON, with the images and files that its case and its trace name."""
    blobs = {"case_blobs": _encoded(trial.case.blobs), "trace_blobs": _encoded(trial.trace.blobs)}
    return f'{to_json(blobs).removesuffix("}")},"trial":{trial.to_json()}}}'


def unpacked(text: str | bytes) -> Trial:
    line = from_json(text)
    trial = Trial.model_validate(line["trial"])
    trial.case.blobs.update(_decoded(line["case_blobs"]))
    trial.trace.blobs.update(_decoded(line["trace_blobs"]))
    return trial


def with_gaps_marked(trial: Trial, metrics: dict[str, MetricRecord]) -> Trial:
    """A score that was still to come must not come back as one that does not apply."""
    gaps = {name: _NOT_SCORED for name, metric in metrics.items() if not metric.per_case}
    return trial.model_copy(update={"scores": gaps | trial.scores})


def _trials(path: Path) -> Iterator[Trial]:
    with path.open("rb") as file:
        file.readline()
        for number, line in enumerate(file, 2):
            with reading(f"{path.name}:{number}", "trial"):
                trial = unpacked(line)
            yield trial


def _encoded(blobs: dict[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(data).decode() for name, data in blobs.items()}


def _decoded(blobs: dict[str, Any]) -> dict[str, bytes]:
    return {name: base64.b64decode(text) for name, text in blobs.items()}
