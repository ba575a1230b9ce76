"""How much of the evidence, and of what was expected, a report covers. No judge is asked."""

from fairtrial.core.errors import InputError
from fairtrial.core.score import Reading
from fairtrial.metrics.definition import EvalContext, Item, metric, not_applicable
from fairtrial.metrics.findings.report import Expected, Report, mentions, report_in
from fairtrial.metrics.judging.inputs import empty_answer
from fairtrial.metrics.judging.schemas import listing, ratio
from fairtrial.metrics.vectors import cosine, embed


@metric
async def source_coverage(item: Item, ctx: EvalContext) -> float | None:
    """Share of the sources in the evidence index that some finding cites.

    A source is a locator up to its first `#`. A flat answer cites those of its `sources` that it
    names.

    Example:
        metrics: [findings.source_coverage]
    """
    report = report_in(item)
    sources = {entry.source for entry in report.evidence_index} - {""}
    if not sources:
        return not_applicable("the evidence names no sources")
    if report.flat:
        cited = {source for source in sources if mentions(report.text, source)}
    else:
        cited = sources & {entry.source for f in report.findings for entry in report.cited(f)}
    orphaned = sorted(sources - cited)
    parts = {"cited": len(cited), "total": len(sources), "orphaned": orphaned}
    return ratio(cited, among=sources, reason=listing("never cited", orphaned), parts=parts)


@metric
async def excerpt_fill_rate(item: Item, ctx: EvalContext) -> float | None:
    """Share of the evidence index's entries whose excerpt is not blank.

    Example:
        metrics: [findings.excerpt_fill_rate]
    """
    report = report_in(item)
    if not report.evidence_index:
        return not_applicable("there is no evidence")
    if report.empty_answer:
        return empty_answer()
    populated = [entry for entry in report.evidence_index if entry.excerpt.strip()]
    parts = {"populated": len(populated), "total": len(report.evidence_index)}
    return ratio(populated, among=report.evidence_index, parts=parts)


def _check_tau(*, tau: float = 0.7) -> None:
    if not 0 < tau <= 1:
        raise InputError(f"tau is a cosine, and {tau} will not do. Keep it above 0, and at most 1.")


@metric(uses=("embedder",), check=_check_tau)
async def semantic_recovery(item: Item, ctx: EvalContext, *, tau: float = 0.7) -> float | None:
    """Share of the expected findings that the report has, by keywords or by meaning.

    The findings are the item's `expected_findings`, or else the reference's sentences. A finding
    that keywords miss (or that is in `lexical_missed_ids`) is compared by cosine with each reported
    finding's description and each cited excerpt.

    Args:
        tau: The lowest cosine at which a finding counts as recovered.

    Example:
        metrics: [{findings.semantic_recovery: {tau: 0.8}}]
    """
    _check_tau(tau=tau)
    report = report_in(item)
    expected = report.expected_findings
    if ctx is None or ctx.embedder is None:
        return not_applicable("there is no embedder")
    if not expected or not report.has_output:
        return not_applicable("there are no expected findings or reference, or there is no report")

    missed = _missed_by_keywords(report)
    cosines = await _best_cosines(ctx, report, missed)
    near = [{"id": one.id, "cosine": best} for one, best in zip(missed, cosines, strict=True)]
    recovered = [one for one, best in zip(near, cosines, strict=True) if best >= tau]
    lost = [one.text or one.id for one, best in zip(missed, cosines, strict=True) if best < tau]
    found = len(expected) - len(lost)
    parts = {
        "lexical_recall": (len(expected) - len(missed)) / len(expected),
        "recovered": recovered,
        "tau": tau,
        "scored_denominator": len(expected),
    }
    return Reading(
        found / len(expected),
        listing("not found", lost),
        numerator=found,
        denominator=len(expected),
        parts=parts,
    )


def _missed_by_keywords(report: Report) -> list[Expected]:
    expected, text = report.expected_findings, report.text
    if not text:
        return list(expected)
    if report.lexical_missed_ids is None:
        return [
            one
            for one in expected
            if not all(mentions(text, word) for word in one.keywords or [one.text.rstrip(".")])
        ]
    if unknown := set(report.lexical_missed_ids) - {one.id for one in expected}:
        raise InputError(
            f'"{min(unknown)}" is in lexical_missed_ids, and is not the id of any of the '
            "expected_findings. Make them agree."
        )
    return [one for one in expected if one.id in report.lexical_missed_ids]


async def _best_cosines(ctx: EvalContext, report: Report, missed: list[Expected]) -> list[float]:
    said = [text for f in report.findings for text in (f.description, *report.excerpts(f))]
    said = [text for text in said if text.strip()]
    if not said or not missed:
        return [0.0] * len(missed)
    wanted = [" ".join([one.text, *one.keywords]).strip() for one in missed]
    if not all(wanted):
        raise InputError("an expected finding has no description and no keywords. Give it either.")
    vectors = await embed(ctx, [*wanted, *said])
    of_wanted, of_said = vectors[: len(wanted)], vectors[len(wanted) :]
    return [max(cosine(one, other) for other in of_said) for one in of_wanted]
