"""What is known of a model: its prices, its context window and its longest reply."""

import re
import runpy
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
from genai_prices.data_snapshot import DataSnapshot
from genai_prices.types import ModelInfo as ListedModel
from genai_prices.types import ModelPrice, TieredPrices

from workrail_actors.domain.run_settings import BEDROCK, VERTEX
from workrail_actors.llm.models import described_models
from workrail_actors.settings import Settings
from workrail_actors.store.usage_totals import Usage

# Many models accept more, but turns of that size are expensive.
LARGEST_CONTEXT = 160_000
# Nearly every model can write this much.
SAFE_OUTPUT = 8192
# The first pattern that matches a model's id gives its longest reply.
_OUTPUT_LIMITS = (
    (r"claude-(2|v1|3-(haiku|sonnet|opus))", 4096),
    (r"claude-3-5", SAFE_OUTPUT),
    (r"claude-opus-4(-[01]\b|[-@]20|$)", 32_000),
    (r"claude", 64_000),
)
_PRICE_LISTS = {BEDROCK: "aws", VERTEX: "google"}


@dataclass(frozen=True, slots=True)
class Quote:
    """The most that one call can cost, by the length of its reply."""

    input_usd: float
    output_token_usd: float

    def usd(self, max_tokens: int) -> float:
        return self.input_usd + max_tokens * self.output_token_usd

    def max_tokens(self, usd: float, wanted: int) -> int:
        """The longest reply, up to `wanted`, that this much pays for."""
        if self.usd(wanted) <= usd:
            return wanted
        return int((usd - self.input_usd) / self.output_token_usd) if usd > self.input_usd else 0


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """A model's prices and limits."""

    prices: ModelPrice
    priced: bool  # if not, it has the highest known prices, so that the caps still work
    window: int
    max_output: int
    context_limit: int  # a conversation is compacted at this many tokens

    def cost_usd(self, usage: Usage) -> float:
        return _cost_usd(self.prices, usage)

    def quote(self, input_tokens: int) -> Quote:
        """The most that a request of this size can cost. Its cache may always have expired."""
        tokens = min(input_tokens, self.window)
        uncached = _price(self.prices.input_mtok, tokens)
        written = _price(self.prices.cache_write_mtok, tokens)
        return Quote(tokens * max(uncached, written), _price(self.prices.output_mtok, tokens))


def model_info(settings: Settings, model: str) -> ModelInfo:
    """Look up `provider/model-id`: in config.json's `models`, then in the public price lists."""
    described, listed = described_models(settings).get(model), _find_listed(model)
    if described and (given := described.prices):
        read, write = (
            given.input if p is None else p for p in (given.cache_read, given.cache_write)
        )
        prices = ModelPrice(
            input_mtok=Decimal(str(given.input)),
            output_mtok=Decimal(str(given.output)),
            cache_read_mtok=Decimal(str(read)),
            cache_write_mtok=Decimal(str(write)),
        )
    else:
        prices = (listed or _MOST_EXPENSIVE).get_prices(datetime.now(UTC))
    window = (
        (described and described.context_window) or (listed and listed.context_window) or 200_000
    )
    usual = next((n for name, n in _OUTPUT_LIMITS if re.search(name, model.lower())), SAFE_OUTPUT)
    # Past a price tier's start, all of a request's tokens cost more.
    tiers = prices.input_mtok.tiers if isinstance(prices.input_mtok, TieredPrices) else []
    ceiling = min([window, *(tier.start for tier in tiers)])
    return ModelInfo(
        prices,
        priced=bool(listed or (described and described.prices)),
        window=window,
        max_output=(described and described.max_output_tokens) or min(usual, window // 3),
        context_limit=min(LARGEST_CONTEXT, ceiling * 4 // 5),
    )


def _find_listed(model: str) -> ListedModel | None:
    provider, _, name = model.partition("/")
    for price_list in _PRICE_LISTS.get(provider, "anthropic"), "anthropic":
        try:
            return _LISTED.find_provider_model(name, None, price_list, None)[1]
        except LookupError:
            continue
    return None


def _price(per_million: Decimal | TieredPrices | None, input_tokens: int) -> float:
    """One token's highest price in a request of up to this size."""
    if isinstance(per_million, TieredPrices):
        reached = (tier.price for tier in per_million.tiers if input_tokens >= tier.start)
        per_million = max([per_million.base, *reached])
    return float(per_million or 0) / 1e6


def _cost_usd(prices: ModelPrice, usage: Usage) -> float:
    counted = genai_prices.Usage(
        input_tokens=usage.total - usage.output_tokens,  # includes cached tokens
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(prices.calc_price(counted)["total_price"])


def _most_expensive_model() -> ListedModel:
    anthropic = next(p for p in _LISTED.providers if p.id == "anthropic")
    now, sample = datetime.now(UTC), Usage(1000, 1000)
    return max(anthropic.models, key=lambda model: _cost_usd(model.get_prices(now), sample))


def _load_price_lists() -> DataSnapshot:
    """Only those that we look in. An import would keep all the others in memory, which is 4 MB."""
    wanted = "anthropic", *_PRICE_LISTS.values()
    providers = runpy.run_module("genai_prices.data")["providers"]
    return DataSnapshot([one for one in providers if one.id in wanted], from_auto_update=False)


# Computed on import, which the daemon does while idle, so no turn waits for the prices to load.
_LISTED = _load_price_lists()
_MOST_EXPENSIVE = _most_expensive_model()
