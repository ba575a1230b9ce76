"""End a run, and keep what listings read of it."""

from fairtrial.analysis.overview import keep_overview
from fairtrial.analysis.report import Report, report_on
from fairtrial.core.secrets import redact
from fairtrial.store.labels import apply_labels, labels_revision
from fairtrial.store.run import State, StoredRun
from fairtrial.store.runs import Store


def conclude(
    store: Store, run: StoredRun, stopped: str | None = None, *, may_resume: bool = True
) -> Report:
    """End the run with the verdict on what it has stored, and give its final report.

    A run that no suite stands behind cannot be resumed, so it is finished whatever it lacks.
    """
    apply_labels(run)
    labels = labels_revision(run)
    report = report_on(run)
    is_unfinished = may_resume and report.resumable
    state: State = "unfinished" if is_unfinished else "finished"
    stopped = redact(stopped) if stopped and is_unfinished else None
    store.end(run, state, stopped, report.verdict)

    run = store.find(run.id)
    seconds = (run.ended or run.started) - run.started
    report = report.model_copy(update={"state": state, "stopped": stopped, "seconds": seconds})
    if labels_revision(run) == labels:  # Or else the report was out of date before it was done.
        keep_overview(run, report)
    return report
