"""An optimization as blocks: what is searched, and what came of it."""

from collections.abc import Iterator

from fairtrial.analysis.figures import count_of, figure, money, signed
from fairtrial.analysis.optimization import Optimization, SearchPlan
from fairtrial.analysis.prompts import text_diff
from fairtrial.render.blocks import Line, Section
from fairtrial.render.comparison import comparison_sections
from fairtrial.render.prompts import diff_lines


def search_header(plan: SearchPlan) -> Section:
    which = f"the `{plan.role}` of {plan.variant}"
    cases = ", ".join(f"{count:,} {part.replace('_', '-')}" for part, count in plan.cases.items())
    notices = list(plan.notices)
    if plan.resumed:
        notices.append("This search was begun before. What it paid for is read, not run again.")
    return [
        Line(f"{plan.suite} · improving {which} for {plan.metric}", "strong"),
        Line(f"Cases: {cases} (seed {plan.seed}) · proposer: {plan.proposer}", "quiet"),
        *(Line(notice, "warning", "Note:") for notice in notices),
    ]


def optimization_sections(result: Optimization, original: str) -> Iterator[Section]:
    """Everything after the header. `original` is the text that the search began from."""
    if result.search and result.search.text and result.file:
        yield diff_lines(text_diff(original, result.search.text))
    yield list(_search_lines(result))
    if result.held_out:
        yield from comparison_sections([result.held_out])
    for section in comparison_sections(result.other_metrics):
        yield [Line("The other metrics", "strong"), *section[1:]]
    if result.file:
        yield [
            Line(result.file, "strong", "Wrote:"),
            Line(f"For the held-out cases: fairtrial show {result.run}", "quiet"),
        ]
    yield [_banner(result)]


def _search_lines(result: Optimization) -> Iterator[Line]:
    if search := result.search:
        refused = f", {search.refused:,} refused" if search.refused else ""
        tried = f"{count_of(search.proposals, 'proposal')}{refused}"
        yield Line(f"{tried}; it ended because {search.stopped}", "strong", "Search:")
        if search.text:
            change = f"from {figure(search.dev_original)} to {figure(search.dev_best)}"
            caveat = "the winner was picked there, so this is no evidence"
            yield Line(f"{result.plan.metric} {change}; {caveat}", "strong", "Dev:")
    cost = "cost unknown" if result.cost_usd is None else money(result.cost_usd)
    yield Line(f"{count_of(result.calls, 'call')} · {cost}", "strong", "Spent:")


def _banner(result: Optimization) -> Line:
    if result.paused:
        return Line(f"UNFINISHED: {result.paused}. To go on, add --resume.", "warning")
    if (look := result.held_out) is None:
        tried = result.search and result.search.proposals
        what = "no proposal beat the original on dev" if tried else "no proposal was made"
        unread = "the held-out cases were not read and no file was written"
        return Line(f"NO GAIN SHOWN: {what}, so {unread}.", "warning")
    change = f"{look.metric} {signed(look.difference)} [{signed(look.low)}, {signed(look.high)}]"
    change += f" on {count_of(look.pairs, 'held-out case')}"
    if result.verdict == "gain":
        worse = ", ".join(each.metric for each in result.other_metrics if each.finding == "worse")
        return Line(f"GAIN SHOWN: {change}" + (f", but {worse} got worse" if worse else ""), "good")
    why = {
        "better": f"{change}, but the cases with no score could undo that",
        "worse": f"{change}, which is worse",
        "cannot_tell": f"{change}, which may be chance",
        "not_comparable": look.problem,
    }[look.finding]
    return Line(f"NO GAIN SHOWN: {why}. Keep the original.", "warning")
