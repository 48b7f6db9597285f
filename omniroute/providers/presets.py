"""Known vendors and local servers, read from presets.toml."""

import tomllib
from importlib.resources import files
from urllib.parse import urlsplit

import msgspec
from attrs import frozen

from omniroute.wire.kinds import Kind


@frozen
class Preset:
    kind: Kind = "openai"
    base_url: str | None = None
    key_variable: str | None = None
    url_variable: str | None = None
    """Where the vendor's own SDK would send the key in `key_variable` instead."""
    price_list: str | None = None
    """The vendor's id in genai-prices."""
    litellm_name: str | None = None
    """Its name in LiteLLM's price file, where that is not the preset's."""
    free_suffixes: tuple[str, ...] = ()
    """How the names of its free models end."""
    model_prefixes: tuple[str, ...] = ()
    """Model names that need no `provider/` in front."""
    self_hosted: bool = False
    """Needs no key, and costs nothing while it is on this machine."""
    has_responses: bool = False
    """It serves the Responses format too."""
    key_header: str | None = None
    """Where it differs from its kind's."""
    host_suffixes: tuple[str, ...] = ()
    """By which a base URL is known to be this vendor's."""


PRESETS = msgspec.convert(tomllib.loads((files(__package__) / "presets.toml").read_text("utf-8")), dict[str, Preset])
_NO_PRESET = Preset()


def preset_named(name: str | None) -> Preset:
    return PRESETS.get(name or "", _NO_PRESET)


def preset_for_host(host: str) -> str | None:
    for name, preset in PRESETS.items():
        if host.endswith(preset.host_suffixes) or (
            not preset.self_hosted and urlsplit(preset.base_url or "").hostname == host
        ):
            return name
    return None
