"""Each target raises only if the code under test has a fault. None needs atheris, a daemon or the network."""

import json
import tomllib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import msgspec
import trio

from omniroute.base import clock, jsonio
from omniroute.base.errors import Refusal
from omniroute.cli import jsonc, toml_edit
from omniroute.compression import caveman, tree
from omniroute.compression.rtk import engine, filter_files
from omniroute.gateway.guardrails import injection, pii
from omniroute.providers.price_file import PriceTable, read_price_file
from omniroute.providers.proxy_pool import ProxyPool
from omniroute.wire import schemas
from omniroute.wire.inbound import Format
from omniroute.wire.kinds import Kind
from tests.fuzz import seeds, wire_targets
from tests.fuzz.wire_targets import NOW_MS, pieces_of

FOUND = Path(__file__).with_name("found")
EDITS = [(("env", "A"), "new"), (("env", "A"), None), (("x",), None), (("a", "b"), {"c": 1})]


class Target(NamedTuple):
    check: Callable
    seeds: Callable
    sources: list
    """Where its dictionary comes from."""
    shape: object = None
    """What the input must be, as JSON. With none it is a text."""

    @property
    def is_json(self):
        return self.shape is not None

    def inputs(self):
        return [(json.dumps(each) if self.is_json else each).encode() for each in self.seeds()]

    def run(self, data):
        """Whether the input had the target's shape."""
        try:
            given = msgspec.convert(json.loads(data), self.shape) if self.is_json else data.decode()
            if self.shape == TEXTS:
                "".join(given).encode()  # Text from outside has been through `jsonio`, and has no lone surrogates.
        except (ValueError, RecursionError):
            return False
        self.check(*given if isinstance(given, tuple) else [given])
        return True


TEXTS = tuple[str, str]


def tool_schemas(schema):
    with suppress(Refusal):
        schema = jsonio.decode(msgspec.json.Decoder(), json.dumps(schema).encode())
        before = jsonio.encode(schema)
        assert schemas.tool_schema(schema)["type"] == "object"
        schemas.is_closed(schema)
        for dialect in ("gemini", "anthropic"):
            json.loads(jsonio.encode(schemas.rebuilt(schemas.tool_schema(schema), dialect, lambda: None)))
        assert jsonio.encode(schema) == before


def is_json(text):
    try:
        return isinstance(msgspec.json.decode(text), dict | list)
    except (ValueError, RecursionError):
        return False


def rtk(command, output):
    for given, intensity in ((command, "standard"), (None, "aggressive")):
        folded, _ = engine.compress(output, given, engine.Options(intensity))
        assert folded.encode() or not output.strip() or "\x1b" in output or "\ufeff" in output


def prose(text):
    for intensity in ("lite", "ultra"):
        short = caveman.compress(text, intensity)
        assert len(short) <= len(text) and short.count("\n") == text.count("\n")
        assert [each for each in short if each.isdigit()] == [each for each in text if each.isdigit()]


def trees(text):
    folded = tree.fold_trees(text, 1000, "More")
    folded.encode()
    assert is_json(folded) or not is_json(text)


def filters(file, output):
    name, content = ("filters.toml", file) if isinstance(file, str) else ("filters.json", json.dumps(file))
    with TemporaryDirectory() as folder:
        Path(folder, name).write_text(content, "utf-8", errors="replace")
        loaded, _ = filter_files.load_filters([Path(folder)])
    for each in loaded:
        each.matches("ship it", output := output.encode(errors="replace").decode())
        each.apply(output).encode()


def masking(text):
    injection.classes_in(text)
    whole = pii.mask(text, counts := Counter())
    for pieces in (pieces_of(text, Random(text)), text[:300]):
        masker = pii.Masker(streamed := Counter())
        said = "".join(map(masker.feed, pieces)) + masker.close(text[len("".join(pieces)) :])
        assert (said, streamed) == (whole, counts)


def _edited(document, path, value):
    *tables, name = path
    holder = document
    for each in tables:
        holder = holder.get(each, {}) if value is None else holder.setdefault(each, {})
    holder.pop(name, None) if value is None else holder.update({name: value})
    return json.dumps(document, sort_keys=True, default=str)


def _check_edits(text, loads, edit):
    for path, value in EDITS:
        try:
            edited, before = edit(path, value), loads(text)
        except (ValueError, RecursionError):
            continue
        assert json.dumps(loads(edited), sort_keys=True, default=str) == _edited(before, path, value)


def json_settings(text):
    _check_edits(text, jsonc.loads, lambda path, value: jsonc.with_value(text, path, value))


def toml_settings(text):
    _check_edits(text, tomllib.loads, lambda path, value: toml_edit.with_values(text, {path: value}))


def prices(file):
    with suppress(Refusal):
        table, _ = read_price_file(json.dumps(file).encode())
        assert msgspec.json.decode(jsonio.encode(table), type=PriceTable) == table
        assert all(price >= 0 for own in table.values() for each in own.values() for price in each.prices(9).values())


class _Feeds:
    async def save(self, name, rows, *_):
        self.rows = rows


def proxies(text):
    feeds = _Feeds()
    with suppress(Refusal):
        trio.run(ProxyPool(feeds, None).adopt, text, None)
        first = feeds.rows
        trio.run(ProxyPool(feeds, None).adopt, "\n".join(row["id"] for row in first), None)
        assert feeds.rows == first and b"@" not in jsonio.encode(first)


def times(text):
    assert (clock.seconds_in(text) or 0) >= 0
    try:
        at_ms = clock.read_time(text, NOW_MS)
    except ValueError:
        return
    assert clock.read_time(clock.iso(at_ms), NOW_MS) == at_ms


_WIRE = ["wire/*.py", "wire/*/*.py"]
TARGETS = {
    "sse": Target(wire_targets.sse, seeds.streams, ["wire/sse.py"]),
    "requests": Target(wire_targets.request, seeds.requests, _WIRE, tuple[Format, dict]),
    "replies": Target(wire_targets.reply, seeds.replies, _WIRE, tuple[Kind, object]),
    "vectors": Target(wire_targets.vectors, seeds.vectors, ["wire/embeddings.py"], dict),
    "errors": Target(wire_targets.error, seeds.errors, ["wire/*.py"], tuple[dict[str, str], object]),
    "schemas": Target(tool_schemas, lambda: seeds.SCHEMAS, ["wire/schemas.py"], dict),
    "rtk": Target(rtk, seeds.tool_outputs, ["compression/rtk/*.py"], TEXTS),
    "caveman": Target(prose, seeds.prose, ["compression/caveman.py"]),
    "tree": Target(trees, seeds.trees, ["compression/tree.py"]),
    "filters": Target(
        filters, seeds.filters, ["compression/rtk/custom.py", "compression/rtk/filter_files.py"], tuple[object, str]
    ),
    "pii": Target(masking, seeds.personal_data, ["gateway/guardrails/pii.py"]),
    "jsonc": Target(json_settings, seeds.jsonc, ["cli/jsonc.py"]),
    "toml": Target(toml_settings, seeds.toml, ["cli/jsonc.py"]),
    "prices": Target(prices, seeds.prices, ["providers/price_file.py"], dict),
    "proxies": Target(proxies, seeds.proxies, ["providers/proxy_pool.py"]),
    "times": Target(times, seeds.times, ["base/clock.py"]),
}
