"""`plugin.json`, and the settings that it declares."""

import base64
import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid, quoted
from omniroute.extensions.bundles import Bundle
from omniroute.extensions.runner import check_command
from omniroute.extensions.shelf import Version

FILE = "plugin.json"
Hook = Literal["onRequest", "onResponse", "onError", "onInstall", "onActivate", "onDeactivate", "onUninstall"]
_Text = Annotated[str, Meta(max_length=2000)]


class Setting(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    type: Literal["string", "number", "boolean", "select"]
    default: Any = None
    min: float | None = None
    max: float | None = None
    enum: tuple[str, ...] = ()
    description: _Text = ""
    secret: bool = False

    def check(self, name: str, value: Any) -> None:
        kinds: dict[str, Any] = {"number": Annotated[float, Meta(ge=self.min, le=self.max)], "boolean": bool}
        jsonio.convert(value, kinds.get(self.type, str), at=name)
        if (self.enum or self.type == "select") and value not in self.enum:
            raise invalid(name, f"must be one of {', '.join(self.enum)}")


class Needs(Struct, frozen=True):
    permissions: tuple[Literal["network", "file-read", "file-write", "env", "exec"], ...] = ()


class Manifest(Struct, frozen=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field could leave a hook unused or a secret shown."""

    name: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,100}$(?!\n)")]
    version: Version
    description: _Text | None = None
    main: _Text = "index.js"
    hooks: dict[Hook, bool] = {}
    requires: Needs = Needs()
    priority: Annotated[int, Meta(ge=0, le=10**6)] = 100
    timeout_ms: Annotated[int, Meta(ge=1, le=60_000)] = 10_000
    enabled_by_default: bool = False
    config_schema: dict[str, Setting] = {}
    integrity: _Text | None = None
    author: Any = None
    license: _Text | None = None
    source: _Text | None = None
    tags: tuple[_Text, ...] = ()
    skills: tuple[Any, ...] = ()

    @property
    def declared_hooks(self) -> list[Hook]:
        return [hook for hook, wanted in self.hooks.items() if wanted]

    def check_against(self, bundle: Bundle) -> None:
        if (main := bundle.get(self.main.removeprefix("./"))) is None:
            raise invalid(FILE, f"main: {quoted(self.main)} is not a file within the folder")
        check_command(bundle, [self.main], f"{FILE}: main")
        if self.integrity not in (None, "sha256-" + base64.b64encode(hashlib.sha256(main.content).digest()).decode()):
            raise invalid(FILE, f"integrity: is not the hash of {quoted(self.main)}")
        try:
            self.check_config(self.defaults)
        except Refusal as refusal:
            raise invalid(FILE, f"the default of {refusal.message}") from None

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.config_schema.items() if each.default is not None}

    def check_config(self, config: Mapping[str, Any]) -> None:
        for name, value in config.items() if self.config_schema else ():
            if name not in self.config_schema:
                raise invalid("config", f"{quoted(name)} is not a setting. There are {', '.join(self.config_schema)}")
            self.config_schema[name].check(name, value)

    def effective(self, config: Mapping[str, Any]) -> dict[str, Any]:
        """Another version's settings stay stored, and count if they fit."""

        def fits(name: str) -> bool:
            try:
                self.check_config({name: config[name]})
            except Refusal:
                return False
            return True

        return self.defaults | {name: config[name] for name in filter(fits, config)}

    def describe_schema(self) -> Any:
        return msgspec.to_builtins(self.config_schema)
