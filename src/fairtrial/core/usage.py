"""Tokens and money spent."""

from collections.abc import Iterable

from fairtrial.core.frozen import Frozen


class Usage(Frozen):
    """What calls spent. `None` is unknown, never zero.

    `input_tokens` includes the two cache counts, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost_usd: float | None = None


UNKNOWN_USAGE = Usage.model_construct()


def total_usage(parts: Iterable[Usage]) -> Usage:
    """The sum, in which a count that any part lacks is unknown. No parts at all spent nothing."""
    usages = list(parts)
    if len(usages) == 1:
        return usages[0]
    totals = {}
    for name in Usage.model_fields:
        counts = [getattr(usage, name) for usage in usages]
        totals[name] = None if None in counts else sum(counts)
    return Usage.model_validate(totals)
