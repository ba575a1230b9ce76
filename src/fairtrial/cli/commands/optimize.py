"""`fairtrial optimize`."""

from typing import Any

import click

from fairtrial.cli import flags

_EXIT_CODES = {"gain": 0, "no_gain": 1, "nothing_found": 1, "unfinished": 3}


@click.command("optimize", short_help="Search for a better prompt, and test it.")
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

    The budget covers the target, the judges and the proposer, over all sittings.

    \b
    Exit codes: 0 a gain was shown; 1 none was; 2 bad input;
    3 unfinished, and can be resumed; 130 interrupted.
    """
    import importlib.util

    from fairtrial.core.errors import InputError, missing_extra

    if not importlib.util.find_spec("gepa"):
        raise missing_extra("fairtrial optimize", "optimize")

    from fairtrial.cli.launching import keeping_stdout_clear, stopping_on_signals
    from fairtrial.cli.presenting import Presenter
    from fairtrial.optimize.ledger import Limits
    from fairtrial.optimize.optimizing import check_budget, optimize, plan_of
    from fairtrial.optimize.subject import Choices, find_subject
    from fairtrial.render.json import json_text
    from fairtrial.render.optimizing import optimization_sections, search_header
    from fairtrial.runner.options import make_options
    from fairtrial.store.database import store_path
    from fairtrial.suite.loading import load_suite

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
    from fairtrial.render.plain import one_line

    click.echo(one_line(progress), err=True)
