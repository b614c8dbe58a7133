"""The field types of triggers.yml. Each accepts the ways that people write such a value."""

import re
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import pydantic
from pydantic.alias_generators import to_camel

from workrail_actors.validation import without_nulls


class ConfigBlock(pydantic.BaseModel):
    """A block of camelCase keys. Unknown keys are ignored here; the loader warns of them."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        alias_generator=to_camel,
        validate_by_name=True,
        serialize_by_alias=True,
        hide_input_in_errors=True,
        defer_build=True,
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _empty_means_absent(cls, block: Any) -> Any:
        return without_nulls(block, nulls=(None, ""))


def _text(value: Any) -> Any:
    if isinstance(value, dict | list):
        raise ValueError("must be text. Put the value in quotes if it starts with { or [")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise ValueError(f"{value!r} is ambiguous in YAML. Write true or false")
    return str(value).lower() == "true"


def _number(value: Any) -> float:
    try:
        return float(str(value))
    except ValueError:
        raise ValueError(f"{value!r} is not a number. Write plain digits, such as 10") from None


def _words(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else str(_text(value)).split()


def split_words(value: Any) -> Any:
    """Split text at commas and white space, for values that hold neither."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _bare_words(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(part for word in words for part in re.findall(r"[^,@\s]+", word))


def one_or_more(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _url(value: str, info: pydantic.ValidationInfo) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError("must be a URL that starts with http:// or https://")
    # An unescaped / in a password ends the host early, and the password would be taken for a path.
    if info.context and not re.fullmatch(r"(\[.*\]|[^:]*)(:\d*)?", parts.netloc.rpartition("@")[2]):
        raise ValueError("has a port that is no number. In a password, write / ? # as %2F %3F %23")
    return value


def _base_url(url: str) -> str:
    if any(mark in url for mark in "@?#"):
        raise ValueError("must hold no user, password or query. Put the credential in token")
    return url.rstrip("/")


def unset_variable(name: str) -> ValueError:
    fix = "Set it in the environment or in ~/.workrail/.env"
    return ValueError(f"the variable {name} is not set. {fix}")


def _secret(value: Any, info: pydantic.ValidationInfo) -> Any:
    """Replace `$NAME` with that variable, from the validation context's `settings`."""
    value = _text(value)
    if not (isinstance(value, str) and value.startswith("$")):
        return value
    name = value[1:].removeprefix("{").removesuffix("}")
    found = info.context["settings"].get(name) if info.context else None
    if not found:
        raise unset_variable(name)
    return found


def _path(value: Any, info: pydantic.ValidationInfo) -> Any:
    """Resolve a path against the validation context's `base`, the folder of triggers.yml."""
    if info.mode == "json":  # a stored run's, which is resolved already
        return value
    try:
        path = Path(str(_text(value))).expanduser()
    except RuntimeError:
        raise ValueError("names the home of an unknown user. Write the full path") from None
    return info.context["base"] / path if info.context and "base" in info.context else path


YamlText = Annotated[str, pydantic.BeforeValidator(_text)]
YamlFlag = Annotated[bool, pydantic.BeforeValidator(_flag)]
Count = Annotated[int, pydantic.Field(gt=0), pydantic.BeforeValidator(_number)]
Amount = Annotated[
    float, pydantic.Field(gt=0, allow_inf_nan=False), pydantic.BeforeValidator(_number)
]
Url = Annotated[YamlText, pydantic.AfterValidator(_url)]
BaseUrl = Annotated[Url, pydantic.AfterValidator(_base_url)]
Secret = Annotated[pydantic.SecretStr, pydantic.BeforeValidator(_secret)]
ConfigPath = Annotated[Path, pydantic.BeforeValidator(_path)]
# A YAML list, or one scalar that is split on white space.
Words = Annotated[tuple[YamlText, ...], pydantic.BeforeValidator(_words)]
Urls = Annotated[tuple[Url, ...], pydantic.BeforeValidator(_words)]
# Words that hold no comma or @ sign, such as logins, so that those separate them too.
BareWords = Annotated[Words, pydantic.AfterValidator(_bare_words)]
# A YAML list, or one scalar that is one command.
CommandList = Annotated[tuple[YamlText, ...], pydantic.BeforeValidator(one_or_more)]
