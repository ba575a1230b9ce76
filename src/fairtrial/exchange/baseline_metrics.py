"""Write an audit as `baseline_metrics.json`, the shape that agentic-context-engine reads."""

import json
from pathlib import Path
from typing import Any

from fairtrial.analysis.audit import Audit
from fairtrial.analysis.audit.metrics import AuditedMetric
from fairtrial.core.atomic import write_whole


def baseline_metrics(audit: Audit) -> dict[str, Any]:
    """The metrics as `M1`, `M2` and so on in the suite's order, beside the two reserved keys."""
    metrics = {
        f"M{number}": _entry(name, metric)
        for number, (name, metric) in enumerate(audit.metrics.items(), 1)
    }
    unmeasurable = [
        {
            "insight_id": insight.id,
            "name": insight.title,
            "classification": insight.classification,
            "reason": insight.reason,
        }
        for insight in audit.insights
        if insight.classification
    ]
    return {**metrics, "warnings": list(audit.warnings), "unmeasurable": unmeasurable}


def write_baseline_metrics(path: Path, audit: Audit) -> None:
    text = json.dumps(baseline_metrics(audit), indent=2, allow_nan=False)
    write_whole(path, text + "\n")


def _entry(name: str, metric: AuditedMetric) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "name": name,
        "value": metric.value,
        "numerator": metric.numerator,
        "denominator": metric.denominator,
        "confidence": metric.confidence,
    }
    if metric.at_best:
        entry["at_ceiling" if metric.higher_is_better else "at_floor"] = True
    if metric.extreme:
        entry["extreme_justification"] = metric.justification
    return entry
