"""What a call cost, by the user's own price or by the table that genai-prices bundles."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from fairtrial.clients.settings import Price


@dataclass(frozen=True, slots=True)
class _Rates:
    """Dollars for a million tokens, in requests of more than `above` input tokens."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    reasoning: float
    per_request: float = 0.0


class Pricing:
    """The prices of one model. The table is loaded only if it is needed, and on first use."""

    def __init__(self, provider_id: str | None, model: str, price: Price | None = None) -> None:
        self._provider_id = provider_id
        self._model = model
        self._own = None if price is None else [_own_rates(price)]
        self._minute = 0
        self._tiers: dict[str | None, list[_Rates]] = {}

    @cached_property
    def known(self) -> bool:
        return bool(self._rates(None))

    def cost(self, tokens: Mapping[str, Any], service_tier: str | None = None) -> float | None:
        """Dollars for one call, given counts by the field names of `Usage`; `None` if unknown."""
        given, made = tokens.get("input_tokens"), tokens.get("output_tokens")
        if given is None or made is None or not self.known:
            return None
        read = tokens.get("cache_read_tokens") or 0
        written = tokens.get("cache_write_tokens") or 0
        thought = min(made, tokens.get("reasoning_tokens") or 0)
        tiers = [rates for rates in self._rates(service_tier) if given > rates.above]
        if not tiers or read + written > given:
            return None
        rates = tiers[0]
        per_million: float = (
            (given - read - written) * rates.input
            + read * rates.cache_read
            + written * rates.cache_write
            + (made - thought) * rates.output
            + thought * rates.reasoning
        )
        return per_million / 1e6 + rates.per_request

    def _rates(self, service_tier: str | None) -> list[_Rates]:
        """The largest requests' first. Kept for a minute, as some change with the time of day."""
        if self._own:
            return self._own
        if self._provider_id is None:
            return []
        if (minute := int(time.time() // 60)) != self._minute:
            self._minute, self._tiers = minute, {}
        if service_tier not in self._tiers:
            self._tiers[service_tier] = _listed_rates(self._provider_id, self._model, service_tier)
        return self._tiers[service_tier]


def _own_rates(price: Price) -> _Rates:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    return _Rates(-1, price.input, price.output, read, write, price.output)


def _listed_rates(provider_id: str, model: str, service_tier: str | None) -> list[_Rates]:
    from genai_prices import Usage, calc_price
    from genai_prices.types import TieredPrices

    try:
        listed = calc_price(
            Usage(),
            model,
            provider_id=provider_id,
            genai_request_timestamp=datetime.now(UTC),
            price_context={"service_tier": service_tier} if service_tier else None,
        ).model_price
    except LookupError:
        return []
    prices = {name: price for name, price in vars(listed).items() if price is not None}
    if prices and "input_mtok" not in prices:  # Not sold by the token.
        return []

    def rates_above(above: int) -> _Rates:
        def rate(name: str, otherwise: float = 0.0) -> float:
            price = prices.get(name, otherwise)
            if isinstance(price, TieredPrices):
                reached = [tier.price for tier in price.tiers if tier.start <= above]
                price = reached[-1] if reached else price.base
            return float(price)

        given, made = rate("input_mtok"), rate("output_mtok")
        read, write = rate("cache_read_mtok", given), rate("cache_write_mtok", given)
        thought = rate("output_reasoning_mtok", made)
        return _Rates(above, given, made, read, write, thought, rate("requests_kcount") / 1000)

    tiered = [price for price in prices.values() if isinstance(price, TieredPrices)]
    starts = {-1, *(tier.start for price in tiered for tier in price.tiers)}
    return [rates_above(start) for start in sorted(starts, reverse=True)]
