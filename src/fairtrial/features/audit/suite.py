"""Build the suite that `fairtrial audit` runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairtrial.core.case import MetricListing
from fairtrial.core.errors import InputError
from fairtrial.features.audit.model import AuditSettings
from fairtrial.logs.settings import LogSource
from fairtrial.metrics.agent import COUNTED_ONLY, DEFAULT_DETECTORS
from fairtrial.metrics.agent.tool_kinds import kinds_in_notes
from fairtrial.metrics.binding import split_listing
from fairtrial.suite.load import load_suite, make_suite
from fairtrial.suite.model import Suite

SUITE_SUFFIXES = (".yaml", ".yml")
UNRANKED = tuple(f"agent.{detector.__name__}" for detector in COUNTED_ONLY)


def audit_suite(
    traces: Path,
    *,
    metrics: Sequence[MetricListing] = (),
    judge: str | None = None,
    log_format: str | None = None,
    **rules: Any,
) -> Suite:
    """Return the suite in a file, or a new suite for these logs, with the given settings added.

    `rules` are keys of `audit`. The default detectors are left to `with_detectors`.
    """
    if traces.suffix.lower() in SUITE_SUFFIXES:
        suite = load_suite(traces)
    else:
        name = traces.resolve().name.partition(".")[0]
        suite = make_suite({"name": f"{name}-audit" if name else "audit", "traces": traces})
    if not isinstance(suite.traces, LogSource):
        raise InputError(
            "this suite has no logs to audit. Add `traces: PATH`, or use `fairtrial run`.",
            suite.place(),
        )
    source = dict(suite.traces) | ({"format": log_format} if log_format else {})
    # A flag's path starts from the working folder, and a suite's from its own.
    given = {
        key: value.absolute() if isinstance(value, Path) else value
        for key, value in rules.items()
        if value is not None
    }
    audit = dict(suite.audit or AuditSettings()) | given
    checked = make_suite({"traces": source, "audit": audit, "judge": judge})
    return suite.model_copy(
        update={
            "traces": checked.traces,
            "audit": checked.audit,
            "judge": checked.judge or suite.judge,
            "metrics": (*suite.metrics, *metrics),
        }
    )


def with_detectors(suite: Suite) -> Suite:
    """Add the default detectors that the suite lacks, unless its file chooses the metrics."""
    if suite.path and load_suite(suite.path).metrics:
        return suite
    listed = [split_listing(listing) for listing in suite.metrics]
    taken = [options.get("as") or named for named, options in listed]
    notes = suite.audit.notes if suite.audit else None
    defaults = [each for each in default_listings(suite.folder, notes) if _name(each) not in taken]
    audit = suite.audit or AuditSettings()
    unranked = (*audit.unranked, *(name for name in UNRANKED if name not in taken))
    audit = audit.model_copy(update={"unranked": unranked})
    return suite.model_copy(update={"metrics": (*defaults, *suite.metrics), "audit": audit})


def default_listings(folder: Path, notes: Path | None) -> list[dict[str, Any]]:
    names = (f"agent.{detector.__name__}" for detector in DEFAULT_DETECTORS)
    return [listing_of(name, {}, folder, notes) for name in names]


def listing_of(
    metric: str, options: Mapping[str, Any], folder: Path, notes: Path | None
) -> dict[str, Any]:
    """Return a metric's listing with no pass mark, since one event does not fail a trace."""
    options = {**options, "pass_at": None}
    if metric == "agent.over_exploration" and notes and _sorts_tools(folder / notes):
        options["notes"] = notes.as_posix()
    return {metric: options}


def _name(listing: MetricListing) -> Any:
    return split_listing(listing)[0]


def _sorts_tools(notes: Path) -> bool:
    try:
        return bool(kinds_in_notes(notes))
    except InputError as error:
        if error.place != str(notes):  # There is a table, and a line of it is wrong.
            raise
        return False
