"""The document that an import will send. It only ever adds: what is here, or was removed from here, is left alone."""

import glob
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

import msgspec
from attrs import Factory, define

from omniroute.base import jsonio
from omniroute.base.errors import Refusal
from omniroute.providers.addresses import as_root, checked_key, checked_url, kind_at
from omniroute.providers.presets import PRESETS, preset_for_host, preset_named
from omniroute.providers.registry import RESERVED_NAMES, split_target
from omniroute.providers.specs import ModelSpec, name_in_node_id
from omniroute.setup.document import Table
from omniroute.wire.kinds import Kind
from omniroute.wire.prompt import given


class Unfit(Exception):
    """Why something cannot be carried over. It never quotes a secret."""


@define
class Draft:
    here: Table
    """The daemon's document."""
    earlier: Collection[str]
    """The subjects that earlier imports added."""
    own_port: int
    restore: bool = False
    document: Table = Factory(dict)
    secrets: dict[str, str] = Factory(dict)
    added: dict[str, str] = Factory(dict)
    """The title of each new subject."""
    kept: list[str] = Factory(list)
    left_out: dict[str, list[str]] = Factory(dict)
    """Titles by reason."""
    providers: dict[str, Table] = Factory(dict)
    """The source's providers that will be here, new or not."""
    provider_keys: set[str] = Factory(set)
    combos: dict[str, Table] = Factory(dict)
    """Likewise. A namesake that the owner made is in neither, so no imported API key is granted it."""

    def note(self, title: str, reason: str) -> None:
        if title not in (titles := self.left_out.setdefault(reason, [])):
            titles.append(title)

    @contextmanager
    def trying(self, title: str) -> Iterator[None]:
        try:
            yield
        except (Unfit, Refusal) as problem:
            self.note(title, str(problem))

    def secret(self, value: str) -> str:
        self.secrets[name := f"IMPORTED_{len(self.secrets) + 1}"] = value
        return name

    def is_new(self, title: str, exists: bool, subject: str | None = None) -> bool:
        """Counts it as added if it is. Raises `Unfit` for one that the owner has removed."""
        subject = subject or title
        if subject in self.added:
            return False
        if exists and subject in self.earlier:
            self.kept += [title] * (title not in self.kept)
        elif exists:
            self.note(title, "you have your own here, which stays")
        elif subject in self.earlier and not self.restore:
            raise Unfit("imported before, and removed or reset here since (--restore brings it back)")
        else:
            self.added[subject] = title
        return subject in self.added

    def is_imported(self, subject: str) -> bool:
        return subject in self.added or subject in self.earlier

    def provider(self, wanted: str, preset: str | None, url: str | None, kind: Kind | None = None) -> str:
        """Returns its name here. One name never stands for two addresses, or a key could reach the wrong host."""
        if not (url := url or preset_named(preset).base_url):
            raise Unfit("it has no base URL")
        url = checked_url(url, self.own_port)
        preset = preset or preset_for_host(urlsplit(url).hostname or "")
        kind = kind or kind_at(url, preset_named(preset).kind)
        entry = given(preset=preset, kind=kind, baseUrl=as_root(url, kind, preset))
        stem = re.sub(r"[^A-Za-z0-9_.-]+", "-", name_in_node_id(wanted)).strip("-_.")[:56] or "custom"
        for name in numbered(stem):
            subject, other = f"provider {name} at {entry['baseUrl']}", self.here.get("providers", {}).get(name)
            if name in self.providers:
                if self.providers[name] == entry:
                    return name
            elif name in RESERVED_NAMES or (name in PRESETS and not preset):
                continue
            elif other is None or _address(name, other) == (kind, entry["baseUrl"]):
                is_shared = other is not None and subject not in self.earlier
                if not is_shared and self.is_new(f"provider {name}", other is not None, subject):
                    self.section("providers")[name] = {**entry, "keys": {}}
                if name != wanted:
                    self.note(f"the name {wanted} (now {name})", "that name is taken, or not allowed here")
                self.providers[name] = entry
                return name
            elif subject in self.earlier:
                raise Unfit("imported before, and given another address here since")
        raise AssertionError

    def provider_key(self, provider: str, name: str, secret: str | None, **fields: object) -> str:
        id, old = f"{provider}:{name}", self.here.get("providers", {}).get(provider, {})
        old_keys = old.get("keys", {"default": {}}) if old else {}
        if self.is_new(f"provider key {id}", name in old_keys):
            entry = self.section("providers").setdefault(provider, {**old, "keys": dict(old_keys)})
            entry["keys"][name] = given(apiKeyEnv=secret and self.secret(checked_key(secret)), **fields)
        if self.is_imported(f"provider key {id}"):
            self.provider_keys.add(id)
        return id

    def model(self, target: str, **facts: object) -> None:
        split_target(target, field="model")
        jsonio.convert({"model": target, **given(**facts)}, ModelSpec)
        if self.is_new(f"model {target}", target in self.here.get("models", {})):
            self.section("models")[target] = given(**facts)

    def combo(self, wanted: str, entry: Table) -> str:
        """Returns its name here. If that has to differ, the combo still answers to the old one."""
        name, (prefix, slash, _) = wanted, wanted.partition("/")
        is_provider = prefix in self.providers or prefix in PRESETS or prefix in self.here.get("providers", {})
        if (
            prefix in RESERVED_NAMES
            or (slash and is_provider)
            or not re.fullmatch(r"[\w/.\-\[\] ]{1,100}", wanted, re.A)
        ):
            plain = unicodedata.normalize("NFKD", wanted).encode("ascii", "ignore").decode()
            stem = re.sub(r"[^A-Za-z0-9_.]+", "-", plain).strip("-")[:80] or f"imported-{crc32(wanted.encode()):08x}"
            name = next(each for each in numbered(stem) if each not in (*self.combos, *RESERVED_NAMES))
            config = entry.get("config", {})
            pattern = "*".join(map(glob.escape, wanted.split("*")))
            entry = {**entry, "config": {**config, "matches": [pattern, *config.get("matches", ())][:20]}}
            self.note(f"the name {wanted} (now {name})", "a combo may not be called that here, but still answers to it")
        if name in self.combos:
            raise Unfit("another combo has its name")
        if self.is_new(f"combo {name}", name in self.here.get("combos", {})):
            self.section("combos")[name] = entry
        if self.is_imported(f"combo {name}"):
            self.combos[name] = entry
        return name

    def api_key(self, entry: Table) -> bool:
        title, subject = f"API key {entry['name']}", f"API key {entry['sha256']}"
        exists = any(each["sha256"] == entry["sha256"] for each in self.here.get("apiKeys", ()))
        if is_new := self.is_new(title, exists, subject):
            self.document.setdefault("apiKeys", []).append(entry)
        return is_new

    def setting(self, section: str, shape: type[msgspec.Struct], name: str, value: object) -> None:
        with self.trying(title := f"setting {name}" if section == "settings" else f"setting {section}.{name}"):
            jsonio.convert({name: value}, shape)
            default = next(each.default for each in msgspec.structs.fields(shape) if each.encode_name == name)
            now = self.here.get(section, {}).get(name, default)
            if value != default and (value != now or title in self.earlier) and self.is_new(title, now != default):
                self.section(section)[name] = value

    def source(self, name: str, token: str, **options: object) -> None:
        if self.is_new(f"source {name}", name in self.here.get("sources", {})):
            self.section("sources")[name] = given(tokenEnv=self.secret(token), **options)

    def section(self, name: str) -> Table:
        found: Table = self.document.setdefault(name, {})
        return found


def numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def key_name(label: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^a-z0-9_.]+", "-", label.lower()).strip("-")[:40] or "key"
    return next(name for name in numbered(stem) if name not in taken)


def preset_of_model(model: str) -> str | None:
    return next((name for name, preset in PRESETS.items() if model.startswith(preset.model_prefixes)), None)


def _address(name: str, entry: Mapping[str, Any]) -> tuple[object, object]:
    preset = preset_named(entry.get("preset", name))
    return entry.get("kind", preset.kind), entry.get("baseUrl", preset.base_url)
