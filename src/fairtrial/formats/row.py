"""One record of a file, before its columns have meanings."""

from typing import Any, NamedTuple


class ErrorText(str):
    """What a workbook shows in place of a value that it could not work out, such as `#N/A`."""

    __slots__ = ()


class Row(NamedTuple):
    """One record. `place` is `file:line`.

    `from_table` says that an empty text is a blank cell, and `from_yaml` that a number may be
    text which was left unquoted.
    """

    place: str
    data: dict[str, Any]
    from_table: bool = False
    from_yaml: bool = False
