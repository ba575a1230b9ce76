"""Which cases a run has, after `--where`, `--tag`, `--case` and `--limit`."""

from typing import Any

from fairtrial.core.case import Case
from fairtrial.core.errors import InputError, did_you_mean
from fairtrial.core.jsontext import as_text
from fairtrial.runner.options import RunOptions
from fairtrial.store.spool import Spool

_MOST_NOTED = 200


class Selection:
    """Notes what the cases do have, to say why a filter matched nothing."""

    def __init__(self, options: RunOptions) -> None:
        self._options = options
        self._where = {key: as_text(value) for key, value in options.where.items()}
        self._seen: dict[str, set[str]] = {key: set() for key in self._where}
        self._keys: set[str] = set()
        self._tags: set[str] = set()

    def matches(self, case: Case) -> bool:
        matched = True
        for key, wanted in self._where.items():
            values = case.values_of(key)
            matched &= wanted in values
            _note(self._seen[key], values)
            _note(self._keys, [*case.fields, *case.metadata])
        if self._options.tag:
            tags = case.values_of("tags")
            matched &= all(tag in tags for tag in self._options.tag)
            _note(self._tags, tags)
        return matched

    def narrow(self, spool: Spool) -> None:
        """Apply what needs the cases' ids, and refuse a choice of nothing."""
        for case_id in self._options.case:
            if spool.find(case_id) is None:
                hint = did_you_mean(case_id, spool.ids()) or " Check the id."
                raise InputError(f'--case: no case has the id "{case_id}".{hint}')
        if self._options.case:
            spool.choose_only(self._options.case)
        if self._options.limit:
            spool.choose_first(self._options.limit)
        if not spool.count_chosen():
            raise InputError(self._why_none())

    def _why_none(self) -> str:
        for key, wanted in self._where.items():
            if not self._seen[key]:
                return f'--where: no case has a "{key}".{_hint(key, self._keys, "They have")}'
            if wanted not in self._seen[key]:
                hint = _hint(wanted, self._seen[key], "Its values include")
                return f'--where: no case has the {key} "{wanted}".{hint}'
        for tag in self._options.tag:
            if tag not in self._tags:
                return f'--tag: no case has the tag "{tag}".{_hint(tag, self._tags, "They have")}'
        return "no case matches all of these filters together. Leave one out."


def _note(seen: set[str], values: list[Any]) -> None:
    if len(seen) < _MOST_NOTED:
        seen.update(values)


def _hint(word: str, seen: set[str], lead: str) -> str:
    if not seen:
        return " Leave the filter out."
    return did_you_mean(word, seen) or f" {lead} {', '.join(sorted(seen)[:10])}."
