"""Known vendors and local servers, read from presets.toml."""

import tomllib
from importlib.resources import files

import msgspec
from attrs import frozen


@frozen
class Preset:
    base_url: str | None = None
    key_variable: str | None = None
    url_variable: str | None = None
    """Where the vendor's own SDK would send the key in `key_variable` instead."""
    price_list: str | None = None
    """The vendor's id in genai-prices."""
    model_prefixes: tuple[str, ...] = ()
    """Model names that need no `provider/` in front."""
    self_hosted: bool = False
    """Needs no key, and costs nothing while it is on this machine."""
    takes_stream_options: bool = True


PRESETS = msgspec.convert(tomllib.loads((files(__package__) / "presets.toml").read_text("utf-8")), dict[str, Preset])
_NO_PRESET = Preset()


def preset_named(name: str | None) -> Preset:
    return PRESETS.get(name or "", _NO_PRESET)
