"""What a metric may call on."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class EvalContext(BaseModel):
    """The judge, the embedder, and how many samples to take of each judgement."""

    model_config = ConfigDict(defer_build=True, extra="forbid")

    client: Any = None
    """Anything with `async chat_json(system, user, max_tokens=...) -> dict`."""
    embedder: Any = None
    runs: int = Field(default=3, ge=1)
    prompts: Path | None = None
    """A folder of prompt files that take the place of the built-in ones of the same name."""
    cache: Any = None
    """Internal: a run hands in its store's `ReplyCache`."""
    cache_scope: str | None = None
    """Internal: the run's key to the cached replies of judges that have no lasting fingerprint."""
