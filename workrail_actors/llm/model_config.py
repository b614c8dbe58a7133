"""The `models` key of config.json: the prices, limits and tiers of a gateway's models."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError

from workrail_actors.domain import fields
from workrail_actors.domain.run_settings import Tier, known_provider
from workrail_actors.errors import UserError
from workrail_actors.validation import mismatches

_Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_EXAMPLE = '{"anthropic/MODEL": {"prices": {"input": 1, "output": 5}}}'


class _Block(fields.ConfigBlock):
    # A misspelt price or limit that was ignored would make the caps wrong.
    model_config = ConfigDict(extra="forbid")


class Prices(_Block):
    """US dollars for a million tokens. Cached tokens cost as much as `input` unless given."""

    input: _Price
    output: _Price
    cache_read: _Price | None = None
    cache_write: _Price | None = None


class ModelConfig(_Block):
    """What the operator says about one model. It overrides what is known of it."""

    prices: Prices | None = None
    context_window: Annotated[int, Field(ge=8000)] | None = None
    max_output_tokens: Annotated[int, Field(gt=0)] | None = None
    tiers: Annotated[tuple[Tier, ...], BeforeValidator(fields.one_or_more)] = ()


@lru_cache(maxsize=4)
def parse_models(text: str, file: Path) -> Mapping[str, ModelConfig]:
    """Validate the key's JSON text. Raises UserError."""
    try:
        entries = json.loads(text)
    except ValueError:
        entries = None
    if not isinstance(entries, dict):
        raise UserError(f'{file}: write "models" as {_EXAMPLE}.')
    models: dict[str, ModelConfig] = {}
    for name, entry in entries.items():
        place = f"{file}: models[{json.dumps(name)}]"
        try:
            described = ModelConfig.model_validate(entry)
            known_provider(name)
        except ValidationError as error:
            path, cause, fix = mismatches(error, ModelConfig)[0]
            raise UserError(f"{'.'.join(map(str, (place, *path)))}: {cause} {fix}") from None
        except ValueError as error:
            raise UserError(f"{place}: {error}.") from None
        for other, earlier in models.items():
            if shared := set(earlier.tiers) & set(described.tiers):
                raise UserError(f"{place}: {other} has the tier {min(shared)} too. Remove one.")
        models[name] = described
    return models
