"""A model, as a suite describes it."""

from typing import Any

from pydantic import Field

from fairtrial.core.base import Frozen, Seconds


class Price(Frozen):
    """US dollars for a million tokens. A cache price that is left out is the input's."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cache_read: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(default=None, ge=0, allow_inf_nan=False)


class ModelSettings(Frozen):
    """Which model to call, where, and how patiently."""

    model: str = Field(min_length=1)
    """A bare name, `provider/model` or `provider:model`."""
    base_url: str | None = None
    api_key_env: str | None = None
    """The name of the variable that holds the key, when it is not the vendor's usual one."""
    params: dict[str, Any] = Field(default_factory=dict)
    optional_params: tuple[str, ...] = ()
    """The names of `params` to leave out if the model rejects them, or thinks past `max_tokens`."""
    timeout: Seconds = 300.0
    """For each attempt."""
    max_retries: int = Field(default=5, ge=0)
    requests_per_minute: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    price: Price | None = None
    """Takes the place of the price table."""


class EmbedderSettings(ModelSettings):
    """An embedding model: a provider's, or `local/minilm`."""

    dimensions: int | None = Field(default=None, ge=1)
    """Shorter vectors, from a model that offers them."""
