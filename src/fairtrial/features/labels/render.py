"""Render corrected estimates, labellers' agreement and A/B results as blocks."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.comparison import Comparison
from fairtrial.core.numbers import count_of, figure, signed
from fairtrial.features.labels.model import Correction
from fairtrial.features.labels.summary import LabelSummary
from fairtrial.render.blocks import Block, Line, Section, Table, interval_text, rate_text
from fairtrial.render.comparison import correction_remark


def correction_section(corrections: Sequence[Correction]) -> Section:
    """Show each judge's figure beside the corrected figure, or the reason for having none."""
    rows = [
        [
            each.metric,
            each.variant,
            figure(each.raw),
            interval_text(each.corrected),
            f"{each.random_labels:,} of {each.labels:,}",
        ]
        for each in corrections
    ]
    columns = ["metric", "variant", "judge's figure", "corrected by labels", "random labels"]
    blocks: list[Block] = (
        [Table(columns, rows, ("judge's figure", "random labels"))] if rows else []
    )
    return blocks + [
        Line(f"{each.metric}, {each.variant}: {each.refused}.", "warning", "Not corrected:")
        for each in corrections
        if each.refused
    ]


def correction_sections(corrections: Sequence[Correction]) -> Iterator[Section]:
    yield correction_section(corrections)


def label_sections(summary: LabelSummary) -> Iterator[Section]:
    yield [
        Line(
            ", ".join(f"{count_of(n, 'label')} by {name}" for name, n in own.items()),
            "strong",
            f"{metric}:",
        )
        for metric, own in summary.labels.items()
    ] or [Line(f"Run {summary.run} has no labels. Draw a sample to label with --sample N.")]
    if summary.agreement:
        rows = [
            [
                each.metric,
                " and ".join(each.labellers),
                rate_text(each.agreement.agreed),
                interval_text(each.agreement.kappa),
                interval_text(each.agreement.rank_correlation),
            ]
            for each in summary.agreement
        ]
        yield [Table(["metric", "labellers", "agree", "kappa", "rank correlation"], rows)]
    yield [
        Line(
            f"{each.variant} against {each.other}: {each.wins:,} won, {each.ties:,} tied, "
            f"{each.losses:,} lost; share of wins {interval_text(each.share)}",
            "strong",
            f"{each.metric}:",
        )
        for each in summary.preferences
    ]
    yield correction_section(summary.corrections)
    yield difference_lines(summary.comparisons)


def difference_lines(comparisons: Sequence[Comparison]) -> Section:
    """Set each judged difference beside what the labels make of it."""
    return [
        Line(
            f"the judge has {each.variant} at {signed(each.difference, each.scale)} against "
            f"{each.baseline}; {remark.text}",
            remark.tone,
            remark.label,
        )
        for each in comparisons
        if (remark := correction_remark(each))
    ]
