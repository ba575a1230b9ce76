"""A leaderboard as blocks: the ranking, what each variant spends, and what to use."""

from collections.abc import Callable, Iterator, Sequence

from fairtrial.analysis.figures import count_of, figure, money
from fairtrial.analysis.leaderboard.model import Board, Entry, Leaderboard, Place
from fairtrial.render.blocks import Block, Line, Section, Table
from fairtrial.render.intervals import estimate_text
from fairtrial.render.plain import one_line

_MOST_SHOWN = 20
_UNKNOWN = "–"


def leaderboard_sections(leaderboard: Leaderboard, *, details: bool = True) -> Iterator[Section]:
    """Without `details`, it leaves out the failures and the winner of each case."""
    if details:
        yield _failures(leaderboard)
        yield _scenarios(leaderboard)
    covered = sum(board.cases for board in leaderboard.tools) == leaderboard.overall.cases
    for board in leaderboard.tools if covered else (leaderboard.overall, *leaderboard.tools):
        yield [_title(board, leaderboard), *_ranking(board, leaderboard)]
        yield _categories(board)
        yield _spending(board)
        yield list(_advice(board, leaderboard.profile))
    yield list(_footnotes(leaderboard))


def _title(board: Board, leaderboard: Leaderboard) -> Line:
    facts = [board.tool or "Leaderboard", count_of(board.cases, "case")]
    if leaderboard.metric:
        facts.append(f"quality is {leaderboard.metric}")
    if any(entry.categories for entry in board.entries):
        facts.append(f"{leaderboard.profile} weights")
    return Line(" · ".join(facts), "strong")


def _ranking(board: Board, leaderboard: Leaderboard) -> list[Block]:
    several_pools = any(entry.place and entry.place.pool > 1 for entry in board.entries)

    def placed(show: Callable[[Place], str]) -> Callable[[Entry], str]:
        return lambda entry: show(entry.place) if entry.place else _UNKNOWN

    def rank(place: Place) -> str:
        return f"{place.rank} in pool {place.pool}" if several_pools else str(place.rank)

    def on_scale(value: float) -> str:
        return figure(value, leaderboard.scale)

    columns: dict[str, Callable[[Entry], str]] = {
        "rank": placed(rank),
        "quality": lambda entry: estimate_text(entry.quality, on_scale),
        "strength ~": placed(lambda place: estimate_text(place.strength, "{:z.2f}".format)),
        "could be": placed(lambda place: _span([place.best_rank, place.worst_rank])),
        "by order": placed(lambda place: _span(place.rank_by_order)),
        "by sample": placed(lambda place: _span(place.rank_by_sample)),
    }
    return _table(board, columns)


def _categories(board: Board) -> list[Block]:
    def column(name: str) -> Callable[[Entry], str]:
        return lambda entry: figure(entry.categories.get(name))

    names = dict.fromkeys(name for entry in board.entries for name in entry.categories)
    return _table(board, {name: column(name) for name in names})


def _spending(board: Board) -> list[Block]:
    columns: dict[str, Callable[[Entry], str]] = {
        "finished": lambda entry: estimate_text(entry.reliability, "{:.0%}".format),
        "cost ~": lambda entry: estimate_text(entry.cost_usd, money),
        "tokens ~": lambda entry: estimate_text(entry.tokens, "{:,.0f}".format),
        "seconds ~": lambda entry: estimate_text(entry.latency_ms, lambda ms: figure(ms / 1000)),
    }
    blocks = _table(board, columns)
    if front := [entry.variant for entry in board.entries if entry.on_front]:
        blocks.append(Line(", ".join(front), "strong", "Pareto front:"))
    return blocks


def _table(board: Board, columns: dict[str, Callable[[Entry], str]]) -> list[Block]:
    """A row for each variant, without the columns in which nothing is known."""
    cells = {name: list(map(show, board.entries)) for name, show in columns.items()}
    cells = {name: column for name, column in cells.items() if set(column) != {_UNKNOWN}}
    if not cells:
        return []
    rows = zip((entry.variant for entry in board.entries), *cells.values(), strict=True)
    return [Table(["variant", *cells], list(rows))]


def _advice(board: Board, first: str) -> Iterator[Line]:
    """Profiles that agree share a line. If none has an answer, the first speaks for all."""
    ordered = sorted(board.recommendations, key=lambda each: each.profile != first)
    if not any(each.variant for each in ordered):
        del ordered[1:]
    profiles: dict[tuple[str, bool], list[str]] = {}
    for each in ordered:
        profiles.setdefault((each.text, each.variant is not None), []).append(each.profile)
    for (text, settled), names in profiles.items():
        label = "Recommendation:" if len(profiles) == 1 else f"{', '.join(names)}:"
        yield Line(text, "good" if settled else "warning", label)


def _failures(leaderboard: Leaderboard) -> Section:
    trials = count_of(leaderboard.trials, "trial")
    lines = [Line(f"{trials}, {count_of(leaderboard.failures, 'failure')}", "strong")]
    for trial in leaderboard.failed[:_MOST_SHOWN]:
        text = f"{trial.variant} in {trial.case}: {one_line('; '.join(trial.messages), 120)}"
        lines.append(Line(text.removesuffix(": "), "bad", f"{trial.status}:"))
    if leaderboard.failures > _MOST_SHOWN:
        lines.append(Line(f"For the rest: fairtrial show {leaderboard.run} --failures", "quiet"))
    return lines


def _scenarios(leaderboard: Leaderboard) -> Section:
    if not leaderboard.scenarios or leaderboard.overall.cases > _MOST_SHOWN:
        return []
    rows = [
        [each.case, each.winner or "none", figure(each.quality.get(each.winner or ""))]
        for each in leaderboard.scenarios
    ]
    return [Table(["case", "winner", "score"], rows, numbers=("score",))]


def _footnotes(leaderboard: Leaderboard) -> Iterator[Line]:
    if order := leaderboard.order:
        yield Line(
            f"the same verdict in both orders for {order.consistent:.0%} of "
            f"{count_of(order.pairs, 'pair')}; the first shown won {order.first_place_wins:.0%}, "
            "and 50% is fair",
            "strong",
            "Judge:",
        )
    for caveat in leaderboard.caveats:
        yield Line(caveat, "warning", "Note:")
    yield Line(
        "Intervals are 95%, and approximate under ~. Cost, tokens and seconds are means of the "
        "trials that finished.",
        "quiet",
    )


def _span(ranks: Sequence[int]) -> str:
    if not ranks:
        return _UNKNOWN
    return str(ranks[0]) if len(set(ranks)) == 1 else f"{min(ranks)} to {max(ranks)}"
