"""Write results for programs to read, as JSON and as CSV."""

import csv
import json
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

from fairtrial.analysis.comparison import Comparison
from fairtrial.analysis.results import MetricSummary, Report
from fairtrial.core.base import Frozen
from fairtrial.render.blocks import cell

_OF_A_COMPARISON = ("pairs", "difference", "low", "high", "p_value", "p_holm", "finding")
_MORE_OF_A_COMPARISON = ("baseline_value", "value", "effect_size", "wins", "ties", "losses")
_OF_A_CORRECTION = ("difference", "low", "high", "finding")


def json_text(result: Frozen) -> str:
    return json.dumps(result.model_dump(mode="json"), indent=2, allow_nan=False) + "\n"


def write_metrics_csv(report: Report, out: TextIO) -> None:
    """Write a row for each variant and metric, with any difference from the baseline."""
    compared = {(each.variant, each.metric): each for each in report.comparisons}
    differences = ("baseline", *_OF_A_COMPARISON) if compared else ()
    header = ["run", "verdict", "variant", "metric", *MetricSummary.model_fields]
    header += [f"difference_{key}" if key in ("low", "high") else key for key in differences]
    corrected = _corrected_keys(report.comparisons)
    header += corrected
    places = {name: matrix_facts(report, name) for name in report.variants}
    of_matrix = list(dict.fromkeys(key for own in places.values() for key in own))
    header += of_matrix
    rows = (
        [report.run, report.verdict, name, metric, *map(summary.get, MetricSummary.model_fields)]
        + [getattr(compared.get((name, metric)), key, None) for key in differences]
        + _corrected_cells(compared.get((name, metric)), corrected)
        + [places[name].get(key) for key in of_matrix]
        for name in report.variants
        for metric, summary in figures_of(report, name).items()
    )
    write_rows(header, rows, out)


def figures_of(report: Report, variant: str) -> dict[str, dict[str, Any]]:
    """Return a variant's metrics, and then the figures that follow from `classification`."""
    figures = {name: own.model_dump() for name, own in report.variants[variant].metrics.items()}
    for metric, result in report.classification.items():
        own = result.variants[variant]
        figures[f"{metric}.macro_f1"] = dict(own.macro_f1 or {})
        for name, scores in own.classes.items():
            figures[f"{metric}.precision.{name}"] = dict(scores.precision or {})
            figures[f"{metric}.recall.{name}"] = dict(scores.recall or {})
            figures[f"{metric}.f1.{name}"] = {"value": scores.f1}
    return figures


def matrix_facts(report: Report, variant: str) -> dict[str, Any]:
    """Return a variant's rank in a matrix and its value on each axis, or else nothing."""
    for row in report.matrix.ranking if report.matrix else ():
        if row.variant == variant:
            axes = {f"matrix.{axis}": value for axis, value in row.axes.items()}
            return {"matrix.rank": row.rank, **axes}
    return {}


def write_comparisons_csv(comparisons: Sequence[Comparison], out: TextIO) -> None:
    keys = ["metric", "baseline", "variant", "slice", *_OF_A_COMPARISON, *_MORE_OF_A_COMPARISON]
    corrected = _corrected_keys(comparisons)
    rows = (
        [getattr(each, key) for key in keys]
        + [sum(each.left_out.model_dump().values()), *_corrected_cells(each, corrected)]
        for each in comparisons
    )
    write_rows([*keys, "left_out", *corrected], rows, out)


def _corrected_keys(comparisons: Sequence[Comparison]) -> dict[str, str]:
    """Map the columns of a corrected difference to its fields, if any comparison has one."""
    is_used = any(each.corrected for each in comparisons)
    return {f"corrected_{key}": key for key in _OF_A_CORRECTION if is_used}


def _corrected_cells(comparison: Comparison | None, keys: dict[str, str]) -> list[Any]:
    return [getattr(comparison and comparison.corrected, key, None) for key in keys.values()]


def write_rows(header: Iterable[str], rows: Iterable[Iterable[Any]], out: TextIO) -> None:
    """Write a CSV table in which no cell can run as a formula."""
    writer = csv.writer(out)
    writer.writerow(map(cell, header))
    writer.writerows(map(cell, row) for row in rows)
