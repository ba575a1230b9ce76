"""Metrics for reports that make cited findings. Each takes a report, or a flat answer."""

from fairtrial.metrics.findings.advisory import AdvisoryReport, run_judge
from fairtrial.metrics.findings.champion import comparative_vs_champion
from fairtrial.metrics.findings.consistency import (
    contradiction,
    fabricated_entity,
    nc_semantic_precision,
    surface_deduplication,
)
from fairtrial.metrics.findings.coverage import (
    excerpt_fill_rate,
    semantic_recovery,
    source_coverage,
)
from fairtrial.metrics.findings.grounding import (
    citation_relevance,
    faithfulness,
    numeric_temporal_fidelity,
    severity_calibration,
)
from fairtrial.metrics.findings.usefulness import actionability, answer_relevancy, open_gap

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
