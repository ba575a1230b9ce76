"""`fairtrial optimize`."""

import importlib.util
from collections.abc import Iterator
from typing import Any

import click

from fairtrial.cli import flags
from fairtrial.core.errors import InputError, missing_extra
from fairtrial.core.numbers import count_of, figure, money, signed
from fairtrial.features.optimize.model import Optimization, SearchPlan
from fairtrial.features.prompts.history import text_diff
from fairtrial.features.prompts.render import diff_lines
from fairtrial.render.blocks import Line, Section, one_line
from fairtrial.render.comparison import comparison_sections

_EXIT_CODES = {"gain": 0, "no_gain": 1, "nothing_found": 1, "unfinished": 3}


@click.command("optimize")
@click.argument("suite", default="suite.yaml")
@click.option(
    "--max-calls", type=click.IntRange(min=1), metavar="N", help="The most model calls in all."
)
@click.option("--max-cost", type=float, metavar="USD", help="The most to spend in all.")
@click.option("--metric", metavar="NAME", help="By default the first gate's, or else the first.")
@click.option("--variant", metavar="NAME", help="Whose prompt, if there are several models.")
@click.option("--role", type=click.Choice(["system", "prompt"]), help="Which, if it has both.")
@click.option("--proposer", metavar="MODEL", help="Writes the prompts. By default the variant's.")
@click.option("--seed", type=int, default=0, metavar="N", help="For the split and the search.")
@click.option("--resume", is_flag=True, help="Go on with this search, and never begin a new one.")
@flags.as_json
@flags.store
def command(
    suite: str,
    max_calls: int | None,
    max_cost: float | None,
    resume: bool,
    as_json: bool,
    store: str | None,
    **choices: Any,
) -> None:
    """Improve a prompt of SUITE from its metrics' reasons, and test that on held-out cases.

    The budget covers the target, the judges and the proposer, over all invocations.

    \b
    Exit codes: 0 a gain was shown; 1 none was; 2 bad input;
    3 unfinished, and can be resumed; 130 interrupted.
    """
    if not importlib.util.find_spec("gepa"):
        raise missing_extra("fairtrial optimize", "optimize")

    from fairtrial.cli.session import Presenter, keeping_stdout_clear, stopping_on_signals
    from fairtrial.features.optimize.ledger import Limits
    from fairtrial.features.optimize.run import check_budget, optimize, plan_of
    from fairtrial.features.optimize.subject import Choices, find_subject
    from fairtrial.render.data import json_text
    from fairtrial.runner.options import make_options
    from fairtrial.store.database import store_path
    from fairtrial.suite.load import load_suite

    if max_calls is None and max_cost is None:
        raise InputError("a search needs a budget. Give --max-calls, --max-cost or both.")
    limits = Limits(max_calls, make_options({"max_cost": max_cost}).max_cost)
    presenter, path = Presenter(as_json), store_path(store)
    with keeping_stdout_clear():
        subject = find_subject(load_suite(suite), Choices(**choices), limits.cost, path)
    check_budget(subject, limits)
    plan = plan_of(subject, path)
    if resume and not plan.resumed:
        raise InputError(
            "no search was begun with these cases, metrics, prompts, models and flags. "
            "Undo what changed, or leave --resume out to begin a new one."
        )

    presenter.show(search_header(plan))
    try:
        with stopping_on_signals(), keeping_stdout_clear():
            result = optimize(subject, plan, limits, path, _tell)
    except KeyboardInterrupt:
        _tell("Interrupted. To go on, add --resume.")
        raise
    if as_json:
        click.echo(json_text(result), nl=False)
    presenter.show(*optimization_sections(result, subject.prompt.text))
    raise SystemExit(_EXIT_CODES[result.verdict])


def _tell(progress: str) -> None:
    click.echo(one_line(progress), err=True)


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
    """Yield the sections after the header. `original` is the text that the search began from."""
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
