"""A run's labels: what they say, CSV in and out, and the queues in which people give labels.

A queue is blind: an item's score and variant are not in the page until its label is in.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fairtrial.core.errors import InputError
from fairtrial.core.trace import Step
from fairtrial.features.labels.csv import (
    instructions_for,
    labels_in,
    new_among,
    read_label_rows,
    write_labels,
    write_sheet,
)
from fairtrial.features.labels.render import label_sections
from fairtrial.features.labels.summary import worth_labelling
from fairtrial.logs.messages import APP
from fairtrial.store.labels import add_labels, labels_of_trace, settled_slots, undo_label
from fairtrial.store.queries import light_case, light_trace
from fairtrial.store.queues import Queue, QueueItem, find_queue, open_queue, queues_of
from fairtrial.store.record import QueueSettings
from fairtrial.store.rows import Slot, text_column
from fairtrial.viewer.links import run_link
from fairtrial.viewer.request import File, NotFound, Page, PageRequest, Redirect, download
from fairtrial.viewer.results import labels_summary, snapshot_of
from fairtrial.viewer.transcript import Transcript, texts_of

# With a byte-order mark, a spreadsheet reads the file as UTF-8.
_FOR_SPREADSHEETS = "utf-8-sig"
# Any other field or key could name the variant.
_SHOWN_BLIND = ("input", "answer", "reference", "contexts")
_KEYS = {"pass": "p", "fail": "f", "A": "a", "tie": "t", "B": "b", "10": "0", "11": "-"}


def show(request: PageRequest) -> Page:
    run = request.run()
    summary, report = labels_summary(run), snapshot_of(run).overview.report
    pending = {
        metric: sum(variant.metrics[metric].pending for variant in report.variants.values())
        for metric in report.scales
    }
    said = label_sections(summary.model_copy(update={"corrections": ()})) if summary.labels else ()
    return Page(
        "labels.html",
        run=run,
        summary=summary,
        said=[block for section in said for block in section],
        pending=pending,
        offered=list(dict.fromkeys([*worth_labelling(run), *run.record.metrics])),
        queues=[(q, len(q.items()), len(q.remaining())) for q in queues_of(run)],
        stored=request.number("stored") if request.text("stored") else None,
    )


def export(request: PageRequest) -> File:
    run = request.run()
    name = f"labels-{run.id}.csv"
    return download(name, "text/csv", lambda out: write_labels(run, out), _FOR_SPREADSHEETS)


def upload_labels(request: PageRequest) -> Redirect:
    run, upload = request.run(), request.upload
    if upload is None:
        raise InputError("no file was chosen. Choose a CSV file of labels.")
    with tempfile.TemporaryDirectory() as folder:
        # The file's own name is only ever shown.
        is_workbook = upload.name.lower().endswith(".xlsx")
        path = Path(folder, "labels.xlsx" if is_workbook else "labels.csv")
        with path.open("wb") as copy:
            shutil.copyfileobj(upload.file, copy)
        try:
            rows = read_label_rows(path)
            labels = labels_in(
                run, rows, request.text("labeller"), request.text("metric") or None, {}
            )
        except InputError as error:
            raise InputError(str(error).replace(str(path), upload.name)) from None
    return Redirect(run_link(run, "labels", stored=len(add_labels(run, new_among(run, labels)))))


def show_queue(request: PageRequest) -> Page:
    queue, labeller = _queue(request), request.text("labeller").strip()
    items, remaining = queue.items(), queue.remaining(labeller)
    left = {item.place for item in remaining}
    last = next((item for item in reversed(items) if item.place not in left), None)
    item = remaining[0] if remaining and labeller else None
    sides = [_blind(queue, item, each) for each in (item.trace, item.other) if each] if item else []
    return Page(
        "queue.html",
        run=queue.run,
        queue=queue,
        labeller=labeller,
        done=len(items) - len(remaining),
        total=len(items),
        item=item,
        instructions=item and instructions_for(queue, item),
        sides=sides,
        keys={choice: _KEYS.get(choice, choice) for choice in queue.choices()},
        last=last and _revealed(queue, last, labeller),
        corrections=() if remaining else labels_summary(queue.run).corrections,
    )


def draw_queue(request: PageRequest) -> Redirect:
    run, kind = request.run(), request.text("kind", "pass_fail")
    pair = (request.text("first"), request.text("second"))
    settings = {
        "metric": request.text("name").strip() or request.text("metric"),
        "kind": kind,
        "instructions": request.text("instructions").strip(),
        "variants": pair if kind == "ab" and all(pair) else (),
        "only_pending": kind != "ab" and bool(request.text("only_pending")),
        **{name: request.number(name) for name in ("size", "seed", "levels") if request.text(name)},
    }
    try:
        queue = open_queue(run, QueueSettings.model_validate(settings))
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}: {first['msg']}. Go back and correct it.") from None
    return _back_to(queue, request)


def label(request: PageRequest) -> Redirect:
    queue, labeller, place = _queue(request), request.text("labeller"), request.number("place")
    choice = request.choice("choice", queue.choices())
    if choice is None:
        raise InputError("no label was chosen. Go back and choose one.")
    # A form sent twice must not leave two labels, of which an undo would take back only one.
    if queue.item(place) in queue.remaining(labeller):
        queue.label(place, queue.choices()[choice], labeller, request.text("note").strip())
    return _back_to(queue, request)


def undo(request: PageRequest) -> Redirect:
    queue = _queue(request)
    undo_label(queue.run, request.text("labeller"), queue.id)
    return _back_to(queue, request)


def export_sheet(request: PageRequest) -> File:
    queue = _queue(request)
    name = f"sample-{queue.run.id}-{queue.id}.csv"
    return download(name, "text/csv", lambda out: write_sheet(queue, out), _FOR_SPREADSHEETS)


def _queue(request: PageRequest) -> Queue:
    try:
        return find_queue(request.run(), request.number("queue"))
    except InputError as error:
        raise NotFound(error.problem) from None


def _back_to(queue: Queue, request: PageRequest) -> Redirect:
    labeller = request.text("labeller").strip()
    return Redirect(run_link(queue.run, f"queues/{queue.id}", labeller=labeller))


def _blind(queue: Queue, item: QueueItem, trace_id: int) -> dict[str, Any]:
    run, trace = queue.run, light_trace(queue.run, trace_id)
    if trace is None:
        raise NotFound("this item's trace is no longer in the store. Draw a new queue.")
    case = light_case(run, item.position)
    texts = texts_of(case, trace)
    is_templated = any("prompt" in variant.prompts for variant in run.record.variants.values())
    if is_templated and case.input is None and not case.turns:  # The prompt stood for the input.
        read = {name for variant in run.record.variants.values() for name in variant.reads}
        texts["input"] = {name: value for name, value in case.fields.items() if name in read}

    def keeps_blind(step: Step) -> bool:
        """A prompt or a model's name would give the variant away."""
        if step.kind != "message":
            return step.kind != "model_call"
        is_prompt = step.role == "user" and is_templated and not (step.images or case.turns)
        return step.role != "system" and not is_prompt and step.agent != APP

    transcript = Transcript(run, trace_id, trace, {}, shown=keeps_blind)
    has_more = len(transcript.entries) > 2 or any(message.images for message in trace.messages)
    return {
        "trace": trace_id,
        "texts": {name: texts[name] for name in _SHOWN_BLIND if name in texts},
        "transcript": transcript if has_more else None,
    }


def _revealed(queue: Queue, item: QueueItem, labeller: str) -> dict[str, Any] | None:
    run, metric = queue.run, queue.settings.metric
    slot = Slot(item.position, item.variant, item.repeat)
    subject = (item.trace, item.other, metric, text_column(labeller))
    for own in labels_of_trace(run, item.trace):
        if (own.trace, own.other, own.metric, own.labeller) == subject:
            words = {value: choice for choice, value in queue.choices().items()}
            is_judged = item.other is None and slot not in settled_slots(run, metric)
            return {
                "item": item,
                "slot": slot,
                "said": words.get(own.value, f"{own.value:g}"),
                "score": run.scores(slot).get(metric) if is_judged else None,
            }
    return None
