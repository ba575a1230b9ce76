"""The settings of models, embedders and judges, as a suite gives them."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from fairtrial.core.base import Frozen, Seconds


class Price(Frozen):
    """US dollars for a million tokens. A cache price that is left out is the input's."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cache_read: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)


def _kind_of_prices(given: Any) -> str:
    by_model = isinstance(given, dict) and any(isinstance(v, dict | Price) for v in given.values())
    return "by_model" if by_model else "one"


Prices = Annotated[
    Annotated[Price, Tag("one")] | Annotated[dict[str, Price], Tag("by_model")],
    Discriminator(_kind_of_prices),
]
"""For an app or a log, which may use several models: one price for all, or a price by name."""


class ModelSettings(Frozen):
    """Which model to call, where, and with what limits.

    Args:
        model: A bare name, `provider/model` or `provider:model`.
        base_url: The address of a server other than the provider's.
        api_key_env: The variable that holds the key, when it is not the provider's usual one.
        params: Parameters for every request, such as `temperature`.
        optional_params: The `params` to drop if the model rejects them or thinks past `max_tokens`.
        stream: Ask for each reply as a stream, which gives the time to its first token.
        timeout: The seconds allowed for each attempt.
        max_retries: How often to retry after a rate limit, an outage or a timeout.
        requests_per_minute: A rate limit of your own.
        price: Dollars for a million tokens, in place of the price table.

    Example:
        >>> settings = ModelSettings(model="openai/gpt-6.1-sol", params={"temperature": 0})
    """

    model: str = Field(min_length=1)
    base_url: str | None = None
    api_key_env: str | None = None
    params: dict[str, Any] = Field(default_factory=dict)
    optional_params: tuple[str, ...] = ()
    stream: bool = False
    timeout: Seconds = 300.0
    max_retries: int = Field(default=5, ge=0)
    requests_per_minute: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    price: Price | None = None


class EmbedderSettings(ModelSettings):
    """An embedding model: a provider's, or `local/minilm`."""

    dimensions: int | None = Field(default=None, ge=1)
    """Shorter vectors, from a model that offers them."""

    @model_validator(mode="after")
    def _does_not_stream(self) -> Self:
        if self.stream:
            raise ValueError("an embedder does not stream. Remove `stream`")
        return self


DEFAULT_TIMEOUT = 120.0

_KINDS = ("model", "command", "panel")
_NOT_FOR_THE_MODEL = {"command", "panel", "samples", "prompts", "cache"}


class JudgeSettings(ModelSettings):
    """A suite's `judge`: a `model`, a `command` or a `panel`. A bare string names a model."""

    model: str = ""
    command: tuple[str, ...] = ()
    """Gets the prompt on stdin and prints its reply. It runs with no shell."""
    panel: tuple["JudgeSettings", ...] = ()
    """Judges that vote."""
    samples: int = Field(default=1, ge=1)
    """How many times each judgement is made."""
    prompts: Path | None = None
    """A folder of prompt files that take the place of the built-in ones of the same name."""
    cache: bool = False
    """For a command: later runs reuse its replies, while it and the files it names are the same."""
    timeout: Seconds = DEFAULT_TIMEOUT

    @model_validator(mode="before")
    @classmethod
    def _from_a_name(cls, given: Any) -> Any:
        return {"model": given} if isinstance(given, str) else given

    @field_validator("command", mode="before")
    @classmethod
    def _as_words(cls, given: Any) -> Any:
        if isinstance(given, list):
            return [str(word) if type(word) in (int, float) else word for word in given]
        return shlex.split(given) if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("a judge is one of model, command and panel. Give exactly one")
        changed = self.model_dump(exclude_defaults=True).keys()
        if not self.model and (stray := sorted(changed - _NOT_FOR_THE_MODEL - {"timeout"})):
            raise ValueError(f'"{stray[0]}" is for a model, not a {kinds[0]}. Move or remove it')
        if self.cache and not self.command:
            raise ValueError(f'"cache" is for a command, not a {kinds[0]}. Move or remove it')
        if any(member.panel or member.samples > 1 or member.prompts for member in self.panel):
            raise ValueError(
                "a panel's member has no panel, samples or prompts of its own. "
                "Put those beside the panel"
            )
        return self
