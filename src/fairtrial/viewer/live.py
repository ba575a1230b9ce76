"""A run's overview for a page. That of a large run in progress is not worked out every time."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fairtrial.analysis.overview import Overview, overview_of
from fairtrial.store.browsing import count_done
from fairtrial.store.run import StoredRun

# A pass over a run serves for this many times as long as it took, however many pages are open.
_REST = 20
_CHEAP_SECONDS = 0.2


class Standing(NamedTuple):
    overview: Overview
    progress: tuple[int, int] | None = None
    """While it runs: how many trials are scored, and how many are planned."""
    as_of: float | None = None
    """When it was worked out, if later pages are to show it too."""


@dataclass(slots=True)
class _Latest:
    standing: Standing | None = None
    until: float = 0.0
    working: threading.Lock = field(default_factory=threading.Lock)


_latest: defaultdict[tuple[Path, str], _Latest] = defaultdict(_Latest)


def standing_of(run: StoredRun) -> Standing:
    """Up to date once the run has ended, and while a pass over it is cheap."""
    key = run.store_path, run.id
    if run.state != "running":
        _latest.pop(key, None)
        return Standing(overview_of(run))
    latest = _latest[key]
    with latest.working:
        if latest.standing is None or time.monotonic() >= latest.until:
            now, began = time.time(), time.thread_time()
            standing = Standing(overview_of(run), count_done(run))
            cost = time.thread_time() - began
            if cost < _CHEAP_SECONDS:
                return standing
            latest.standing = standing._replace(as_of=now)
            latest.until = time.monotonic() + _REST * cost
        return latest.standing
