"""One record of a file, before its columns have meanings."""

from typing import Any, NamedTuple


class Row(NamedTuple):
    """`place` is `file:line`. `from_table` says that an empty text is a blank cell."""

    place: str
    data: dict[str, Any]
    from_table: bool = False
