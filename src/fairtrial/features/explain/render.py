"""Draw an explanation, the answers to a question, or a dry run, as blocks."""

from collections.abc import Iterator

from fairtrial.core.numbers import count_of, money, p_text
from fairtrial.features.explain.explanation import (
    OTHER,
    Answer,
    Answers,
    Category,
    DryRun,
    Example,
    Explanation,
    LabelCheck,
    Tally,
)
from fairtrial.features.explain.model import CategoryComparison, Change
from fairtrial.render.blocks import (
    Block,
    Card,
    Line,
    Section,
    Table,
    closing_lines,
    interval_text,
    one_line,
    rate_text,
)
from fairtrial.render.terminal import plain_text
from fairtrial.runner.asking import Spent

Result = Explanation | Answers | DryRun

_CATEGORIES_WITH_EXAMPLES = 8
_EXAMPLES = 2
_MOST_LISTED = 10
_TOO_MUCH_OTHER = 0.2
_GO_ON = "Run the same command again to go on. Nothing is paid for twice."


def result_text(result: Result) -> str:
    return plain_text(sections_of(result))


def sections_of(result: Result) -> list[Section]:
    if isinstance(result, DryRun):
        return [[Line(_dry_run_text(result), "strong")]]
    if isinstance(result, Answers):
        return list(_answer_sections(result))
    shown = [each for each in result.categories if each.count][:_CATEGORIES_WITH_EXAMPLES]
    return [
        [Line(f"{result.suite} · run {result.run}", "strong"), *summary_lines(result)],
        [_table(result)] if result.failures else [],
        *([_card(category, several=len(result.variants) > 1)] for category in shown),
        *map(comparison_section, result.comparisons),
        labels_section(result.labels) if result.labels else [],
        _spent_lines(result.spent) + _file_lines(result),
        closing_lines(in_short(result), _next_step(result)),
    ]


def summary_lines(result: Explanation) -> list[Line]:
    """Return what was counted and who sorted it, with whatever was left out."""
    variants = len(result.variants)
    among = count_of(result.cases, "case")
    if variants > 1:
        among = f"{result.cases:,} results of {variants} variants"
    counted = f"{count_of(result.failures, 'failure')} in {among}"
    if result.failures:
        counted += f", sorted by {result.judge or 'what code can see, with no model'}"
    rule = f"A trial fails if {result.rule}."
    if any(each.trials > 1 for each in result.assignments):
        rule += " A case counts once, however many of its repeats failed."
    notes = list(result.notices)
    if result.undecided:
        notes.append(
            f"Left out: {count_of(result.undecided, 'case')} with no outcome, for an outage, a "
            "judge's error or a trial not yet played."
        )
    if result.unassigned:
        why = next((a.fault for a in result.assignments if not a.category and a.fault), None)
        notes.append(
            f"No share counts the {count_of(result.unassigned, 'failure')} that the judge has not "
            f"placed{f': {one_line(why)}' if why and not result.stopped else '.'}"
        )
    lines = [Line(f"{counted}."), Line(rule, "quiet")]
    lines += [Line(note, "warning", "Note:") for note in notes]
    return lines + _stopped_lines(result.stopped)


def in_short(result: Explanation) -> str:
    """Return the finding in one or two plain sentences."""
    if not result.failures:
        first = "no case failed." if result.cases else "no case has an outcome yet."
    elif largest := _largest(result):
        assigned = result.failures - result.unassigned
        tied = sum(each.count == largest.count for each in result.categories) > 1
        kind = "one of the commonest kinds" if tied else "the commonest kind"
        if result.categories[0].count > largest.count:
            kind = "the commonest named kind"
        first = f"{kind}, {largest.count:,} of {count_of(assigned, 'failure')}: {largest.name}."
    else:
        first = "no failure fits a category."
    clear = [
        change_text(change) + (f" in {each.variant}" if len(result.comparisons) > 1 else "")
        for each in result.comparisons
        for change in each.changes
        if change.finding != "no clear change"
    ]
    if clear:
        return f"{first} Clear changes: {'; '.join(clear[:3])}."
    return f"{first} No kind has clearly changed." if result.comparisons else first


def change_text(change: Change) -> str:
    """Return a change as in `ignored the date fell from 18 to 3`."""
    return (
        f"{change.name} {change.finding} from {_amount(change.before)} to {_amount(change.after)}"
    )


def share_text(share: Category | Tally) -> str:
    if share.share is None:
        return "–"
    if share.low is None or share.high is None:
        return f"{share.share:.0%}"
    return f"{share.share:.0%} [{share.low:.0%}, {share.high:.0%}]"


def comparison_section(compared: CategoryComparison) -> Section:
    title = (
        f"From {compared.baseline} to {compared.variant}, on {count_of(compared.paired, 'case')}"
    )
    left_out = f" ({compared.unpaired:,} could not be paired)" if compared.unpaired else ""
    header = ("category", "before", "after", "change in % of cases", "p", "finding")
    rows = [
        (
            change.name,
            _amount(change.before),
            _amount(change.after),
            _points(change),
            p_text(change.p_value),
            change.finding,
        )
        for change in compared.changes
    ]
    blocks: list[Block] = [Line(title + left_out, "strong")]
    if rows:
        blocks.append(Table(header, rows, header[1:5]))
    if any(change.before % 1 or change.after % 1 for change in compared.changes):
        blocks.append(Line("A case counts by the share of its repeats that failed.", "quiet"))
    return blocks


def labels_section(check: LabelCheck) -> Section:
    agreement = check.agreement
    blocks: list[Block] = [
        Line(f"Against {count_of(agreement.compared, 'label')}", "strong"),
        Line(f"agreed {rate_text(agreement.agreed)} · kappa {interval_text(agreement.kappa)}"),
    ]
    rows = []
    for index, (name, row) in enumerate(zip(agreement.levels, agreement.confusion, strict=True)):
        assigned = sum(other[index] for other in agreement.confusion)
        wrong = [(count, level) for count, level in zip(row, agreement.levels, strict=True)]
        count, taken_for = max(wrong[:index] + wrong[index + 1 :], default=(0, ""))
        mistaken = f"{taken_for} ({count})" if count else ""
        rows.append((name, f"{sum(row):,}", f"{assigned:,}", f"{row[index]:,}", mistaken))
    header = ("category", "labelled", "assigned", "both", "most often taken for")
    return [*blocks, Table(header, rows, header[1:4])] if rows else blocks


def _largest(result: Explanation) -> Category | None:
    return next((each for each in result.categories if each.count and each.name != OTHER), None)


def _table(result: Explanation) -> Table:
    variants = result.variants if len(result.variants) > 1 else ()
    header = ("category", "count", "share of failures", *variants)
    rows = [
        (
            each.name,
            f"{each.count:,}",
            share_text(each),
            *(f"{each.by_variant.get(variant, 0):,}" for variant in variants),
        )
        for each in result.categories
    ]
    return Table(header, rows, header[1:])


def _card(category: Category, *, several: bool) -> Card:
    lines = [Line(category.description, "quiet", "means")] if category.description else []
    lines += [Line(category.fix, "quiet", "try")] if category.fix else []
    for example in category.examples[:_EXAMPLES]:
        lines += _example_lines(example, several=several)
    return Card(f"{category.name} · {category.count:,}", lines, folds=False)


def _example_lines(example: Example, *, several: bool) -> Iterator[Line]:
    whose = f"{one_line(example.case, 60)}{f' · {example.variant}' if several else ''}"
    yield Line(f"{whose} · {one_line(example.input, 120)}", "strong", "case")
    if example.answer:
        yield Line(one_line(example.answer, 120), "quiet", "answer")
    if example.fault:
        where = f"at {example.step}: " if example.step else ""
        yield Line(where + one_line(example.fault, 300), "bad", "fault")


def _amount(count: float) -> str:
    return f"{count:,.1f}" if count % 1 else f"{count:,.0f}"


def _points(change: Change) -> str:
    if change.low is None or change.high is None:
        return f"{100 * change.difference:+.1f}"
    return f"{100 * change.difference:+.1f} [{100 * change.low:+.1f}, {100 * change.high:+.1f}]"


def _spent_lines(spent: Spent) -> list[Line]:
    return [Line(spent.text("judge call"), "quiet")] if spent.calls or spent.cached else []


def _stopped_lines(why: str | None) -> list[Line]:
    return [Line(one_line(why, 400), "warning", "Stopped:")] if why else []


def _file_lines(result: Explanation) -> list[Line]:
    file = result.categories_file
    if result.drafted:
        return [Line(f"The judge drafted {file}. Edit it and commit it: later runs use it.")]
    return [Line(f"The categories are those in {file}.", "quiet")] if file else []


def _next_step(result: Explanation) -> str | None:
    if not result.is_complete:
        return _GO_ON
    other = next((each for each in result.categories if each.name == OTHER), None)
    if other and (other.share or 0) > _TOO_MUCH_OTHER:
        return (
            f'{other.share:.0%} fit no category. Read those under "other" with `fairtrial view`, '
            f"add to {result.categories_file}, and explain again."
        )
    if not result.failures:
        return None
    step = (
        'read the trials with `fairtrial view`, fix one kind, and `fairtrial run -m "the fix"`. '
        f"Then `fairtrial explain --against {result.run}` shows which kinds fell."
    )
    return step if result.judge else f"{step} With --judge MODEL, a model reads each failure."


def _answer_sections(result: Answers) -> Iterator[Section]:
    asked = f"{count_of(result.traces, 'trace')} of {result.source}, read by {result.judge}."
    notes = [Line(note, "warning", "Note:") for note in result.notices]
    if result.errors:
        why = next(each.reason for each in result.answers if each.answer is None)
        unread = f"{count_of(result.errors, 'trace')} got no answer: {one_line(why)}"
        notes.append(Line(unread, "warning", "Note:"))
    yield [Line(result.question, "strong"), Line(asked), *notes, *_stopped_lines(result.stopped)]

    several = len(result.by_variant) > 1
    yeses = [each for each in result.answers if each.answer == "yes"]
    yield from ([_answer_card(each, several=several)] for each in yeses[:_MOST_LISTED])
    header = ("variant", "yes", "no", "unclear", "share of yes")
    rows = [
        (name, f"{each.yes:,}", f"{each.no:,}", f"{each.unclear:,}", share_text(each))
        for name, each in result.by_variant.items()
    ]
    yield [Table(header, rows, header[1:])] if several else []
    yield _spent_lines(result.spent)
    found = f"yes in {result.yes:,} of {count_of(result.yes + result.no, 'trace')}"
    found += f", {share_text(result)}." if result.share is not None else "."
    found = found if result.yes + result.no else "no trace got a yes or a no."
    found += f" The judge could not tell in {result.unclear:,} more." if result.unclear else ""
    more = "--json gives every answer, with its steps." if result.answers else None
    yield closing_lines(found, more if result.is_complete else _GO_ON)


def _answer_card(answer: Answer, *, several: bool) -> Card:
    title = [one_line(answer.case, 80), *([answer.variant] if several else [])]
    title += [f"repeat {answer.repeat}"] if answer.repeat else []
    lines = [Line(one_line(answer.reason, 400), "strong", "yes")]
    lines += [Line(cited.text, "quiet", cited.step) for cited in answer.steps[:3]]
    return Card(" · ".join(title), lines)


def _dry_run_text(forecast: DryRun) -> str:
    if forecast.judge is None:
        work = f"code would group {count_of(forecast.items, 'failure')}, with no calls"
    else:
        work = f"{count_of(forecast.items, 'trace')} to read, in up to "
        work += f"{count_of(forecast.calls, 'call')} to {forecast.judge} beyond what is cached"
        if forecast.calls:
            cost = "at an unknown price" if forecast.cost_usd is None else money(forecast.cost_usd)
            work += f" (roughly {forecast.input_tokens:,} tokens in, {cost})"
    return f"DRY RUN: {work}. Everything checks out, and nothing was called."
