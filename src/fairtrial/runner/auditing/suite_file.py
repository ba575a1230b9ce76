"""The suite file that a proposal writes: the user's own keys, and a draft's."""

import os
from pathlib import Path
from typing import Any

import yaml

from fairtrial.core.jsontext import encodable
from fairtrial.core.secrets import redact
from fairtrial.runner.auditing.drafts import Vetted
from fairtrial.runner.auditing.suites import UNRANKED, default_listings
from fairtrial.suite.model import Suite

_HEADING = "# A judge drafted this suite. Read it before you rely on its figures.\n"


def keys_of(suite: Suite, folder: Path) -> dict[str, Any]:
    """The suite as a file in `folder` would say it."""
    keys = suite.model_dump(mode="json", exclude_defaults=True, exclude={"metrics"})
    paths = [(keys["traces"], "path"), (keys["audit"], "insights"), (keys["audit"], "notes")]
    for owner, key in paths:
        if key in owner:
            found = (suite.folder / Path(owner[key]).expanduser()).resolve()
            same_drive = found.drive == folder.resolve().drive
            moved = Path(os.path.relpath(found, folder.resolve())) if same_drive else found
            owner[key] = moved.as_posix()
    return keys | {"name": suite.title, "metrics": list(suite.metrics)}


def with_draft(
    keys: dict[str, Any], vetted: Vetted, folder: Path, notes: Path | None
) -> dict[str, Any]:
    audit = dict(keys["audit"])
    for key in ("measures", "unmeasurable", "justify"):
        if merged := getattr(vetted, key) | audit.get(key, {}):
            audit[key] = merged
    metrics = [*keys["metrics"], *vetted.metrics.values()]
    if not metrics:
        metrics = list(default_listings(folder, notes))
        audit["unranked"] = [*audit.get("unranked", ()), *UNRANKED]
    rest = {key: value for key, value in keys.items() if key not in ("metrics", "audit")}
    return rest | {"metrics": metrics, "audit": audit}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def as_written(self, text: str) -> yaml.ScalarNode:
        """A scalar that the suite's reader kept as text, such as 0.80, goes back unquoted."""
        tag = self.resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, str(text))


_Dumper.add_multi_representer(str, _Dumper.as_written)


def as_yaml(keys: dict[str, Any]) -> str:
    text = yaml.dump(keys, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
    return redact(encodable(_HEADING + text))
