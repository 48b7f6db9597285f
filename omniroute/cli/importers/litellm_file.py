"""Reads a LiteLLM proxy's config.yaml."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct

from omniroute.cli.importers.draft import Unfit
from omniroute.setup.document import Table

MAX_BYTES = 2 << 20


class Deployment(Struct):
    model_name: Annotated[str, Meta(min_length=1, max_length=200)] | int | float
    litellm_params: Table
    model_info: Table | None = None


class Credential(Struct):
    credential_name: str
    credential_values: Table


class File(Struct):
    model_list: Annotated[list[Deployment], Meta(min_length=1, max_length=5000)]
    credential_list: list[Credential] = []
    router_settings: Table = {}
    litellm_settings: Table = {}
    general_settings: Table = {}
    environment_variables: Table = {}


def read(path: Path) -> tuple[File, list[str]]:
    """Also gives the sections that we make no use of."""
    sections = _load(path)
    for name in checked(sections.pop("include", []), list[str], "include"):
        for section, value in _load(path.parent / name).items():
            old = sections.get(section)
            sections[section] = old + value if isinstance(old, list) and isinstance(value, list) else value
    if "model_list" not in sections:
        raise Unfit("it is neither the original's storage.sqlite nor a LiteLLM config with a model_list")
    return checked(sections, File, ""), [str(name) for name in sections if name not in File.__struct_fields__]


def checked(value: object, shape: Any, at: str) -> Any:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Unfit(f"{at}: {error}" if at else str(error)) from None


def _load(path: Path) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise Unfit(f"{path.name} is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        loaded = yaml.safe_load(path.read_bytes())
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = re.sub(r"(, but found)? ?'[^']{3,}'", "", error.problem or "")
        raise Unfit(f"line {line} of {path.name} is not valid YAML: {problem}") from None
    except yaml.YAMLError:
        raise Unfit(f"{path.name} is not text in UTF-8") from None
    except (ValueError, RecursionError):
        raise Unfit(f"{path.name} holds an impossible date or number, or is nested too deeply") from None
    return {name: value for name, value in loaded.items() if value is not None} if isinstance(loaded, dict) else {}
