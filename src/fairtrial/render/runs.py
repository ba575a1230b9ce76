"""Draw the table of stored runs."""

from collections.abc import Sequence
from datetime import datetime

from fairtrial.analysis.overview import RunEntry
from fairtrial.render.blocks import Line, Section, Table, one_line
from fairtrial.store.stop_reason import stop_code


def runs_table(entries: Sequence[RunEntry]) -> Section:
    if not entries:
        return [Line("No runs. Start one with `fairtrial run`, or loosen the filters.")]
    header = ["run", "started", "suite", "state", "verdict", "cases", "variants", "commit", "tags"]
    rows = [
        [
            entry.run,
            f"{datetime.fromisoformat(entry.started).astimezone():%Y-%m-%d %H:%M}",
            one_line(entry.suite, 40),
            "replaced" if stop_code(entry.stopped) == "replaced" else entry.state,
            entry.verdict or "–",
            f"{entry.cases:,}",
            one_line(", ".join(entry.variants), 40),
            (entry.git_commit or "–")[:7],
            one_line(", ".join(entry.tags), 40),
        ]
        for entry in entries
    ]
    return [Table(header, rows, numbers=("cases",))]
