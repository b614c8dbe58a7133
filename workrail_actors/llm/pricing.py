"""What a model call cost."""

import genai_prices
from genai_prices.data_snapshot import get_snapshot

from workrail_actors.llm.models import BEDROCK
from workrail_actors.store.usage_totals import Usage


def cost_usd(model: str, usage: Usage) -> float:
    """The price of a call. An unknown model gets the highest known price, so caps still work."""
    provider, _, name = model.partition("/")
    try:
        return _price("aws" if provider == BEDROCK else "anthropic", name, usage)
    except LookupError:
        return _price("anthropic", _MOST_EXPENSIVE, usage)


def _price(provider: str, name: str, usage: Usage) -> float:
    counted = genai_prices.Usage(
        input_tokens=usage.total - usage.output_tokens,  # includes cached tokens
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(genai_prices.calc_price(counted, name, provider_id=provider).total_price)


def _most_expensive_model() -> str:
    anthropic = next(p for p in get_snapshot().providers if p.id == "anthropic")
    sample = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    prices = {m.id: m.calc_price(sample, anthropic).total_price for m in anthropic.models}
    return max(prices, key=prices.__getitem__)


# Computed on import, which the daemon does while idle, so no turn waits for the prices to load.
_MOST_EXPENSIVE = _most_expensive_model()
