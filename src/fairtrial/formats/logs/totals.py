"""Check a log's usage, and turn a running total into what was spent since the last one."""

from fairtrial.core.errors import InputError
from fairtrial.core.usage import Usage


def check_usage(usage: Usage) -> None:
    for name, count in vars(usage).items():
        if count is not None and count < 0:
            raise InputError(f'"{name}" is {count}, below 0. Correct it, or leave it out.')


def spent_since(before: Usage | None, now: Usage) -> Usage | None:
    """The growth of a running total; `None` if a count fell, so that it is no running total."""
    if before is None:
        return now
    grown = {name: count - (getattr(before, name) or 0) for name, count in now if count is not None}
    return None if any(count < 0 for count in grown.values()) else Usage.model_validate(grown)
