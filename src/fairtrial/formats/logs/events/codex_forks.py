"""Leave out the history that a forked Codex session, or a sub-agent's, copies from its parent."""

from fairtrial.core.jsontext import fingerprint
from fairtrial.formats.logs.grouping import Grouper
from fairtrial.formats.logs.records import Record
from fairtrial.formats.logs.values import Json, dig


class CopiedHistory:
    """Tells copied lines from new ones. Files are named by date, so a parent's comes first."""

    def __init__(self, grouper: Grouper) -> None:
        self._grouper = grouper
        self._file = ""
        self._session: str | None = None
        self._parent: str | None = None
        self._copying = False

    def holds(self, record: Record) -> bool:
        """Return whether this line of a session file is a copy of one of its parent's."""
        kind, payload = record.value.get("type"), record.value.get("payload")
        if record.file != self._file:
            self._file, self._session, self._parent, self._copying = record.file, None, None, False
        if kind == "session_meta":
            if self._parent:  # The parent's own first line is copied too.
                return True
            self._session, self._parent = dig(payload, "id"), _parent_of(payload)
            self._copying = self._parent is not None
            return False

        # A copy gets a new timestamp, so only its content identifies it.
        is_step = kind == "response_item" or dig(payload, "type") == "patch_apply_end"
        content = payload if is_step else dig(payload, "info", "total_token_usage")
        if not content:
            return False
        line = fingerprint(content)
        self._grouper.mark(f"{self._session} {line}", "")
        if self._copying and self._grouper.has_mark(f"{self._parent} {line}"):
            return True
        # A sub-agent's instructions may come before the copy. The model's first new item ends it.
        self._copying &= dig(payload, "role") in ("user", "developer", "system")
        return False


def _parent_of(meta: Json | None) -> str | None:
    spawned_by = dig(meta, "source", "subagent", "thread_spawn", "parent_thread_id")
    parent = dig(meta, "forked_from_id") or spawned_by
    return str(parent) if parent else None
