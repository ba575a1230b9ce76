"""Write results for programs to read, as JSON and as CSV."""

import csv
import json
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from fairtrial.analysis.compare import Comparison
from fairtrial.analysis.report import MetricSummary, Report
from fairtrial.core.base import Frozen
from fairtrial.render.blocks import cell

_OF_A_COMPARISON = ("pairs", "difference", "low", "high", "p_value", "p_holm", "finding")
_MORE_OF_A_COMPARISON = ("baseline_value", "value", "effect_size", "wins", "ties", "losses")


def json_text(result: Frozen) -> str:
    return json.dumps(result.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"


def write_metrics_csv(report: Report, out: TextIO) -> None:
    """Write a row for each variant and metric, with any difference from the baseline."""
    compared = {(each.variant, each.metric): each for each in report.comparisons}
    differences = ("baseline", *_OF_A_COMPARISON) if compared else ()
    header = ["run", "verdict", "variant", "metric", *MetricSummary.model_fields]
    header += [f"difference_{key}" if key in ("low", "high") else key for key in differences]
    rows = (
        [report.run, report.verdict, name, metric, *summary.model_dump().values()]
        + [getattr(compared.get((name, metric)), key, None) for key in differences]
        for name, variant in report.variants.items()
        for metric, summary in variant.metrics.items()
    )
    write_rows(header, rows, out)


def write_comparisons_csv(comparisons: Sequence[Comparison], out: TextIO) -> None:
    keys = ["metric", "baseline", "variant", "slice", *_OF_A_COMPARISON, *_MORE_OF_A_COMPARISON]
    rows = (
        [*(getattr(each, key) for key in keys), sum(each.left_out.model_dump().values())]
        for each in comparisons
    )
    write_rows([*keys, "left_out"], rows, out)


def write_rows(header: Iterable[str], rows: Iterable[Iterable[Any]], out: TextIO) -> None:
    """Write a CSV table in which no cell can run as a formula."""
    writer = csv.writer(out)
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)
