"""A run's audit, and the events behind any one of its rates."""

from typing import NamedTuple

from fairtrial.core.errors import InputError
from fairtrial.core.jsontext import as_text
from fairtrial.core.trace import Step
from fairtrial.features.audit.measure import hits_of
from fairtrial.features.audit.model import Hit
from fairtrial.store.queries import trials_at
from fairtrial.store.rows import Slot
from fairtrial.store.stored_run import StoredRun
from fairtrial.viewer.grid import trace_of
from fairtrial.viewer.links import trial_link
from fairtrial.viewer.request import Page, PageRequest
from fairtrial.viewer.results import snapshot_of
from fairtrial.viewer.text import excerpt
from fairtrial.viewer.transcript import Transcript

TRIALS_A_PAGE = 25
_EVENTS_SHOWN = 5


class Event(NamedTuple):
    number: int
    link: str
    title: str
    text: str


def show(request: PageRequest) -> Page:
    run = request.run()
    return Page("audit.html", {"run": run, "audit": snapshot_of(run).overview.report.audit})


def show_events(request: PageRequest) -> Page:
    run = request.run()
    metric = request.choice("metric", run.record.metrics)
    if metric is None:
        raise InputError("no metric is named. Choose one from the run's page.")
    faults = request.choice("show", ("faults", "hits")) != "hits"
    after = None
    if variant := request.text("variant"):
        after = Slot(request.number("position"), variant, request.number("repeat", 0))
    hits = hits_of(run, metric, faults=faults, after=after, limit=TRIALS_A_PAGE + 1)
    return Page(
        "events.html",
        {
            "run": run,
            "metric": metric,
            "faults": faults,
            "hits": [(hit, _events(run, hit)) for hit in hits[:TRIALS_A_PAGE]],
            "last": hits[-2].slot if len(hits) > TRIALS_A_PAGE else None,
        },
    )


def _events(run: StoredRun, hit: Hit) -> list[Event]:
    trial = next(each for each in trials_at(run, hit.position) if each.slot == hit.slot)
    trace = trace_of(run, trial)
    transcript, events = Transcript(run, trial.trace or 0, trace, {}), []
    for step_id in hit.steps[:_EVENTS_SHOWN]:
        if place := transcript.place_of(step_id):
            number, page = place
            address = trial_link(run, hit.slot, page=page if page > 1 else None)
            link = f"{address}#{transcript.anchor(number)}"
            events.append(Event(number, link, *_in_short(trace.steps[number - 1])))
    return events


def _in_short(step: Step) -> tuple[str, str]:
    match step.kind:
        case "message":
            return step.role, excerpt(step.text, 240)
        case "tool_call":
            return step.name, f"{excerpt(step.arguments, 120)} → {excerpt(step.result, 120)}"
        case "file_change":
            return step.change, step.path
        case "model_call":
            return "model call", as_text(step.model)
