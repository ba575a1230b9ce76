"""What can only be checked once the cases, targets and metrics are all known."""

from collections.abc import Collection, Mapping

from fairtrial.clients.judges import name_of_judge
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.metrics.lineup import Lineup
from fairtrial.targets.opening import Target

_IN_EVERY_ITEM = frozenset(
    {"id", "input", "question", "answer", "metadata", "group", "tags", "turns"}
    | {"trace", "workspace", "rivals"}
)
_MOST_LISTED = 12


def check_needs(lineup: Lineup, keys: Collection[str], targets: Mapping[str, Target]) -> None:
    """Refuse a metric that reads a field which no case can have."""
    gives = [target.gives for target in targets.values()]
    available = _IN_EVERY_ITEM.union(keys, *filter(None, gives))
    for name, metric in lineup.by_name.items():
        for need in metric.definition.needs:
            choices = need.split("|")
            # A function may return any key, but a reference comes only from the case.
            if available.intersection(choices) or (None in gives and choices != ["reference"]):
                continue
            others = ", ".join(f'"{key}"' for key in sorted(keys)[:_MOST_LISTED])
            hint = did_you_mean(choices[0], keys) or (others and f" They have {others}.")
            raise InputError(
                f'{metric.source} needs "{choices[0]}", and no case has one.'
                f"{hint} Add it, or name its column with "
                f"`fields: {{{choices[0]}: COLUMN}}`.",
                lineup.places[name],
            )


def check_prices(targets: Mapping[str, Target], judge: object) -> None:
    """A cap on cost means nothing for a model with no known price."""
    unpriced = [target.model for target in targets.values() if target.model and not target.priced]
    unpriced += [
        "the simulated user" for each in targets.values() if each.user and not each.user.priced
    ]
    if getattr(judge, "priced", None) is False and getattr(judge, "provider", None):
        unpriced.append(name_of_judge(judge))
    if unpriced:
        raise InputError(
            f'--max-cost cannot hold, since the price of "{unpriced[0]}" is not known. '
            "Give it one, in dollars a million tokens: `price: {input: 1.25, output: 10}`."
        )
