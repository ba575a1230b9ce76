"""A run's labels: what they say, its queues, and CSV in and out."""

import shutil
import tempfile
from pathlib import Path

from fairtrial.core.errors import InputError
from fairtrial.features.labels.csv import labels_in, new_among, read_label_rows, write_labels
from fairtrial.features.labels.render import label_sections
from fairtrial.features.labels.summary import worth_labelling
from fairtrial.store.labels import add_labels
from fairtrial.store.queues import queues_of
from fairtrial.viewer.links import run_link
from fairtrial.viewer.request import File, Page, PageRequest, Redirect, download
from fairtrial.viewer.results import labels_summary, snapshot_of

# With a byte-order mark, a spreadsheet reads the file as UTF-8.
FOR_SPREADSHEETS = "utf-8-sig"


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
        {
            "run": run,
            "summary": summary,
            "said": [block for section in said for block in section],
            "pending": pending,
            "offered": list(dict.fromkeys([*worth_labelling(run), *run.record.metrics])),
            "queues": [(q, len(q.items()), len(q.remaining())) for q in queues_of(run)],
            "stored": request.number("stored") if request.text("stored") else None,
        },
    )


def export(request: PageRequest) -> File:
    run = request.run()
    name = f"labels-{run.id}.csv"
    return download(name, "text/csv", lambda out: write_labels(run, out), FOR_SPREADSHEETS)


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
