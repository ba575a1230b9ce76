"""Metrics for reports that make cited findings. Each takes a report, or a flat answer."""

from fairtrial.metrics.findings.advisory import AdvisoryReport, run_judge
from fairtrial.metrics.findings.coverage import (
    excerpt_fill_rate,
    semantic_recovery,
    source_coverage,
)
from fairtrial.metrics.findings.grounding import (
    citation_relevance,
    contradiction,
    fabricated_entity,
    faithfulness,
    nc_semantic_precision,
    numeric_temporal_fidelity,
    severity_calibration,
    surface_deduplication,
)
from fairtrial.metrics.findings.usefulness import (
    actionability,
    answer_relevancy,
    comparative_vs_champion,
    open_gap,
)

__all__ = [
    "AdvisoryReport",
    "actionability",
    "answer_relevancy",
    "citation_relevance",
    "comparative_vs_champion",
    "contradiction",
    "excerpt_fill_rate",
    "fabricated_entity",
    "faithfulness",
    "nc_semantic_precision",
    "numeric_temporal_fidelity",
    "open_gap",
    "run_judge",
    "semantic_recovery",
    "severity_calibration",
    "source_coverage",
    "surface_deduplication",
]
