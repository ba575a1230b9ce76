"""Turn a running total of usage into what was spent since the last one."""

from fairtrial.core.usage import Usage


def spent_since(before: Usage | None, now: Usage) -> Usage | None:
    """The growth of a running total; `None` if a count fell, so that it is no running total."""
    if before is None:
        return now
    grown = {name: count - (getattr(before, name) or 0) for name, count in now if count is not None}
    return None if any(count < 0 for count in grown.values()) else Usage.model_validate(grown)
