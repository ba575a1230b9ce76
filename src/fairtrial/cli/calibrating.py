"""Gather what `calibrate` compares: from stored runs or recorded files, or by running a suite."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from fairtrial.analysis.calibration.judges import Judged
from fairtrial.analysis.calibration.recorded import Paths, recorded_in
from fairtrial.analysis.calibration.stored import (
    column_labels,
    judged_in,
    labelled_metric,
    labels_for,
)
from fairtrial.analysis.labels import read_value
from fairtrial.cli import label_flags
from fairtrial.cli.launching import carry_out, check, rehearse
from fairtrial.cli.main import INTERRUPTED
from fairtrial.cli.presenting import Presenter
from fairtrial.core.errors import InputError
from fairtrial.core.score import Scale
from fairtrial.exchange.labels import labels_in, read_label_rows
from fairtrial.formats.rows import SUFFIXES
from fairtrial.runner.calibrating import (
    check_column,
    for_one_metric,
    refuse_new_answers,
    with_judge,
)
from fairtrial.runner.options import make_options
from fairtrial.store.labels import Label, labels_of
from fairtrial.store.run import StoredRun
from fairtrial.store.runs import Store
from fairtrial.suite.loading import load_suite, make_suite
from fairtrial.suite.model import Suite

_FOR_RUNNING = {
    "judges": "--judge",
    "samples": "--samples",
    "fields": "--field",
    "rescore": "--rescore",
    "limit": "--limit",
    "max_cost": "--max-cost",
    "dry_run": "--dry-run",
    "resume": "--resume",
}
_FOR_RECORDS = {"verdict": "--verdict", "swapped": "--swapped", "answers": "--answers"}


@dataclass(frozen=True)
class Request:
    """The command's flags."""

    metric: str | None
    labels: str | None
    words: dict[str, float]
    judges: tuple[str, ...]
    samples: int | None
    fields: tuple[str, ...]
    rescore: str | None
    limit: int | None
    max_cost: float | None
    dry_run: bool
    resume: bool
    verdict: str | None
    swapped: str | None
    answers: tuple[str, str] | None
    store: str | None

    @property
    def label_file(self) -> Path | None:
        is_file = self.labels and Path(self.labels).suffix.lower() in SUFFIXES
        return Path(self.labels) if self.labels and is_file else None

    def refuse(self, flags: dict[str, str], why: str) -> None:
        for name, flag in flags.items():
            if getattr(self, name):
                raise click.UsageError(f"{flag} {why}")


def gather(sources: Sequence[str], request: Request) -> tuple[list[Judged], bool]:
    """Each judge's work, and whether every run that was started came to its end."""
    paths = [Path(source) for source in sources]
    if not any(path.suffix or path.exists() for path in paths):
        request.refuse(_FOR_RECORDS, "is for files of recorded verdicts. Leave it out.")
        request.refuse(_FOR_RUNNING, f"runs a suite. Give that, with --rescore {sources[0]}.")
        with Store(request.store) as store:
            return [each for name in sources for each in _of_run(store.find(name), request)], True

    is_suite = paths[0].is_dir() or paths[0].suffix.lower() in (".yaml", ".yml")
    if request.judges or (is_suite and not request.verdict):
        request.refuse(_FOR_RECORDS, "is for recorded verdicts, and these are made now.")
        if len(paths) > 1:
            raise click.UsageError("judges are run on one suite or file. Name one.")
        if is_suite:
            request.refuse({"fields": "--field"}, "is for a file. A suite has `fields:`.")
        return _by_running(
            load_suite(paths[0]) if is_suite else _suite_of(paths[0], request), request
        )

    request.refuse(_FOR_RUNNING | {"metric": "--metric"}, "is for judging now. Add --judge MODEL.")
    where = Paths(request.labels, request.verdict, request.swapped, request.answers)
    stems = [path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else sources
    named = zip(paths, names, strict=True)
    return [recorded_in(path, name, where, request.words) for path, name in named], True


def _of_run(run: StoredRun, request: Request, metric: str | None = None) -> list[Judged]:
    metric = metric or request.metric
    if request.labels is None:
        labels = labels_of(run)
        labelled = [name for name in run.record.metrics if labels_for(run, name, labels)]
        metrics = labelled if labelled and not metric else [labelled_metric(run, metric)]
        return [judged_in(run, name, labels) for name in metrics]

    metric = labelled_metric(run, metric)
    judged = judged_in(run, metric, _given_labels(run, metric, request))
    if not request.label_file and any(variant.reads for variant in run.record.variants.values()):
        judged.notices.append(
            f'A target made these answers. "{request.labels}" holds only if it is about them.'
        )
    return [judged]


def _given_labels(run: StoredRun, metric: str, request: Request) -> list[Label]:
    if file := request.label_file:
        rows = read_label_rows(file, label_flags.tell)
        return labels_in(run, rows, file.name, metric, request.words)
    return column_labels(run, metric, request.labels or "", request.words)


def _suite_of(path: Path, request: Request) -> Suite:
    if not request.metric:
        raise click.UsageError("which metric are the judges to apply? Add --metric NAME.")
    if any("=" not in pair for pair in request.fields):
        raise click.UsageError("--field is ROLE=COLUMN. Write such as answer=response.")
    cases = {"path": path, "fields": dict(pair.split("=", 1) for pair in request.fields)}
    return make_suite({"name": path.stem, "cases": cases, "metrics": [request.metric]})


def _by_running(suite: Suite, request: Request) -> tuple[list[Judged], bool]:
    suite, metric = for_one_metric(suite, request.metric)
    if request.judges and not metric.may_call_out:
        raise InputError(
            f"{metric.name} asks no judge. Leave --judge out, or give another --metric."
        )
    if request.judges:
        request.refuse({"resume": "--resume"}, "is not needed: a model's replies are cached.")
    _check_labels(suite, metric.name, metric.scale, request)
    models = dict.fromkeys(request.judges or [None])
    suites = [with_judge(suite, model, request.samples) for model in models]
    options = make_options(
        {name: getattr(request, name) for name in ("limit", "max_cost", "rescore", "resume")}
    )
    for later in suites[1:]:
        check(later, options, request.store)
    if request.dry_run:
        for each in suites:
            rehearse(each, options, request.store, Presenter(as_json=False))
        raise SystemExit(0)

    judges, complete = [], True
    for each in suites:
        run_id, path, report = carry_out(each, options, request.store, Presenter(as_json=True))
        if report is None or report.state == "unfinished":
            again = "" if request.judges else " with --resume"
            label_flags.tell(f"To judge only what run {run_id} lacks, repeat this command{again}.")
        if report is None:
            raise SystemExit(INTERRUPTED)
        with Store(path) as store:
            try:
                (judged,) = _of_run(store.find(run_id), request, metric.name)
            except InputError:
                if not report.stopped:
                    raise
                label_flags.tell(f"run {run_id} judged nothing: {report.stopped}")
                complete = False
                continue
        if report.stopped:
            judged.notices.append(f"The run stopped short: {report.stopped}")
        judges.append(judged)
        complete &= report.sound
        # Every judge must see the same answers, and the target is paid once.
        options = options.model_copy(update={"rescore": options.rescore or run_id})
    return judges, complete


def _check_labels(suite: Suite, metric: str, scale: Scale, request: Request) -> None:
    if request.labels and not request.label_file:
        check_column(suite, request.labels, scale, request.words)
    elif request.rescore:
        with Store(request.store) as store:
            run = store.find(request.rescore)
            labels = _given_labels(run, metric, request) if request.labels else labels_of(run)
        if not labels_for(run, metric, labels):
            raise InputError(f"run {run.id} has no labels for {metric}. See `fairtrial labels`.")
    elif file := request.label_file:
        refuse_new_answers(suite)
        for place, cells in read_label_rows(file):
            try:
                if not cells.keys() & {"case", "id"}:
                    raise InputError('this label has no "case". For a sample, add --rescore RUN.')
                if "other_variant" not in cells and cells.get("metric", metric) == metric:
                    read_value(cells["label"], scale, request.words)
            except InputError as error:
                raise error.at(place) from None
    else:
        raise InputError(
            "where are the labels? Give --labels a column or a file; or, for those in the store, "
            "--rescore RUN."
        )
