"""A run's metrics on each slice of its cases."""

from fairtrial.analysis.overview import slice_keys, slices_by
from fairtrial.viewer.visit import Page, Visit


def show(visit: Visit) -> Page:
    run = visit.run()
    keys = slice_keys(run)
    key = visit.text("key").strip() or next(iter(keys), None)
    sliced = slices_by(run, key) if key else None
    return Page("slices.html", {"run": run, "keys": keys, "sliced": sliced})
