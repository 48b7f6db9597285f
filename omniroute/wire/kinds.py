"""The formats that a provider can speak, apart from the codecs so that the command line need not load those."""

from typing import Literal

Kind = Literal["openai", "responses", "anthropic", "gemini"]
