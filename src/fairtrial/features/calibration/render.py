"""Render a calibration: each judge's figures and worst disagreements, and then the ranking."""

from collections.abc import Iterator, Sequence

from fairtrial.analysis.agreement import PAIR_LEVELS, Agreement
from fairtrial.analysis.evidence import Interval, Rate
from fairtrial.core.numbers import count_of, money
from fairtrial.features.calibration.model import (
    Calibration,
    CalibrationReport,
    Disagreement,
    Standing,
)
from fairtrial.render.blocks import (
    Card,
    Line,
    Section,
    Table,
    Tone,
    interval_text,
    one_line,
    rate_text,
)

_DIGITS = 4
_DISAGREEMENTS_SHOWN = 3
_CHARACTERS_SHOWN = 600
_SIGNIFICANT = 0.05


def calibration_sections(report: CalibrationReport) -> Iterator[Section]:
    for each in report.judges:
        yield _heading(each)
        if not each.agreement.compared:
            continue
        yield [_figures(each)]
        yield _biases(each)
        if len(report.judges) == 1:
            yield _confusion(each.agreement)
            worst = each.disagreements[:_DISAGREEMENTS_SHOWN]
            yield [Line("The worst disagreements", "quiet")] * bool(worst)
            yield [_disagreement(one, each.pairs) for one in worst]
    yield from map(_ranking, report.rankings)
    if len(report.judges) > 1:
        notes = ["For confusion matrices and disagreements, give one judge, or --json."]
        if [len(ranking) for ranking in report.rankings] != [len(report.judges)]:
            notes.append("Only judges of the same labelled records are ranked together.")
        yield [Line(note, "quiet") for note in notes]
    if report.unmeasured:
        judges = one_line(", ".join(report.unmeasured))
        yield [Line(f"INCONCLUSIVE: {judges} gave no verdict to compare with a label", "warning")]


def _heading(each: Calibration) -> Section:
    facts = [each.judge, each.metric, count_of(each.records, "pair" if each.pairs else "label")]
    facts += [each.run and f"run {each.run}"]
    lines = [Line(" · ".join(dict.fromkeys(filter(None, facts))), "strong")]
    lacking = f"{each.errors:,} with no readable verdict"
    errors = lacking if each.errors else ""
    if each.swapped and each.swapped.compared < each.records:
        swapped = each.records - each.swapped.compared
        errors = f"{lacking}, and {swapped:,} when swapped"
    left_out = [
        errors,
        f"{each.unlabelled:,} with no label" if each.unlabelled else "",
        f"{each.not_judged:,} that failed, or that the metric did not score"
        if each.not_judged
        else "",
    ]
    if any(left_out):
        tone: Tone = "warning" if errors else "quiet"
        lines.append(Line("; ".join(filter(None, left_out)), tone, "Left out:"))
    if error := each.commonest_error:
        text = f"{one_line(error.message, _CHARACTERS_SHOWN)} ({count_of(error.count, 'time')})"
        lines.append(Line(text, "warning", "Commonest error:"))
    return lines + [Line(notice, "warning", "Note:") for notice in each.notices]


def _figures(each: Calibration) -> Table:
    columns = [_column(each.agreement, each.agreed_of_all)]
    header = ["", "value [95% interval]"]
    if each.swapped:
        columns.append(_column(each.swapped, each.swapped_of_all))
        header = ["", "first order", "swapped"]
    rows = [
        [name, *(_text(column[name]) for column in columns)]
        for name in columns[0]
        if any(column[name] for column in columns) or (name == "kappa" and each.agreement.levels)
    ]
    return Table(header, rows)


def _column(agreement: Agreement, of_all: Rate | None) -> dict[str, Interval | None]:
    return {
        "agreement": agreement.agreed,
        "with errors as wrong": of_all if of_all != agreement.agreed else None,
        "kappa": agreement.kappa,
        "sensitivity": agreement.sensitivity,
        "specificity": agreement.specificity,
        "rank correlation": agreement.rank_correlation,
        "judge minus label": agreement.mean_difference,
    }


def _biases(each: Calibration) -> Section:
    facts = {}
    if bias := each.position_bias:
        facts["Right in both orders:"] = _text(bias.right_in_both)
        facts["Same in both orders:"] = _text(bias.same_in_both)
        if bias.unreadable:
            facts["Same in both orders:"] += f", and {bias.unreadable:,} unreadable"
        facts["Position:"] = (
            f"always picks the first shown in {bias.always_first:,}, the second in "
            f"{bias.always_second:,}; the first place wins {_text(bias.first_place_wins)}"
        )
    if length := each.length_bias:
        facts["Length:"] = (
            f"the longer answer wins {length.judge:.3f} by the judge and {length.labels:.3f} by "
            f"the labels; difference {_text(length.difference)}"
        )
    if each.self_consistency:
        facts["Samples all agree:"] = _text(each.self_consistency)
    if each.cost_per_1000 is not None:
        facts["Cost:"] = f"{money(each.cost_per_1000)} for 1,000"
    return [Line(text, "strong", label) for label, text in facts.items()]


def _confusion(agreement: Agreement) -> Section:
    if not agreement.levels:
        return []
    columns = [f"judge: {level}" for level in agreement.levels]
    rows = [
        [f"label: {level}", *(f"{count:,}" for count in counts)]
        for level, counts in zip(agreement.levels, agreement.confusion, strict=True)
    ]
    return [Table(["", *columns], rows, numbers=columns)]


def _disagreement(one: Disagreement, of_pairs: bool) -> Card:
    label, verdict = (
        PAIR_LEVELS.of(value) if of_pairs else f"{value:.3g}" for value in (one.label, one.verdict)
    )
    facts = {
        "input": one.input,
        "background": one.setup_context,
        **{f"context {number}": text for number, text in enumerate(one.contexts, 1)},
        "reference": one.reference,
        "transcript": one.transcript,
        "answer A" if of_pairs else "answer": one.answer,
        "answer B": one.other_answer,
        "reason": one.reason,
    }
    lines = [
        Line(one_line(text, _CHARACTERS_SHOWN), "quiet", name)
        for name, text in facts.items()
        if text
    ]
    return Card(f"{one_line(one.id)}: labelled {label}, judged {verdict}", lines)


def _ranking(standings: Sequence[Standing]) -> Section:
    by_level = standings[0].agreed is not None
    names_differ = len({each.judge for each in standings}) == len(standings)
    rows = [
        [
            str(each.rank),
            each.judge if names_differ or not each.run else f"{each.judge}, run {each.run}",
            _text(each.agreed or each.rank_correlation),
            "–" if each.cost_per_1000 is None else money(each.cost_per_1000),
            _against_first(each),
        ]
        for each in standings
    ]
    measure = "final verdict agrees, of all" if by_level else "rank correlation"
    header = ["rank", "judge", measure, "cost of 1,000", "against the first"]
    return [Table(header, rows, numbers=("rank", "cost of 1,000"))]


def _against_first(standing: Standing) -> str:
    if standing.p_holm is None:
        return ""
    verdict = "worse" if standing.p_holm < _SIGNIFICANT else "cannot tell"
    return f"{verdict} (p = {standing.p_holm:.2g})"


def _text(figure: Interval | None) -> str:
    return (
        rate_text(figure, _DIGITS) if isinstance(figure, Rate) else interval_text(figure, _DIGITS)
    )
