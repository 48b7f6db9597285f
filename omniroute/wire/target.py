"""A target as the codecs see it, and the request being drafted for it."""

import hashlib
import re
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol

import msgspec
from attrs import Factory, define, frozen
from msgspec import Raw

from omniroute.base import jsonio
from omniroute.wire.kinds import Kind
from omniroute.wire.names import known
from omniroute.wire.prompt import THINKING_BUDGETS, Json
from omniroute.wire.reply import Reply

_ANY = msgspec.json.Decoder()
MAX_DROPPED = 32


@frozen
class Quirks:
    """How a target departs from its format. The values are in providers/quirks.toml."""

    drop: tuple[str, ...] = ()
    """Top-level fields that it refuses."""
    limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    call_ids: str | None = None
    """A pattern for tool call ids, where it is narrower than the format's."""
    max_tools: int | None = None
    efforts: tuple[str, ...] | None = None
    thinking: Literal["none", "budget", "adaptive"] | None = None
    """Whether it takes a number of tokens to think in, or an effort."""
    output_schema: bool = True
    cache_markers: bool = False
    """It takes Anthropic's `cache_control` in the Chat format."""
    plain_messages: bool = False
    """It refuses reasoning fields and the `developer` role in Chat messages."""
    needs_reasoning: bool = False
    """It refuses a Chat turn with tool calls and no `reasoning_content`."""
    no_user_after_tool: bool = False
    system_turns: bool = True
    billing_block: bool = True
    """It knows Claude Code's billing block, which changes with each request and would spoil any other's cache."""
    signatures: bool = True
    """False after it has refused the signed reasoning in a request."""
    untidy_history: bool = True
    """False after it has refused one. The request then goes through the neutral model, which mends it."""


class Recall(Protocol):
    """What one caller's earlier replies left with us, as far as it concerns one provider."""

    def holds_any(self) -> bool: ...

    def held(self, call_id: str, arguments: Any) -> Any:
        """The reasoning that this provider sent with a tool call, in its own format, or `None`."""

    def is_foreign(self, signature: str) -> bool:
        """Whether another provider is known to have issued it."""

    def keep(self, reply: Reply) -> None: ...


@frozen
class Target:
    kind: Kind
    model: str
    quirks: Quirks
    recall: Recall
    max_output_tokens: int | None = None
    needs_limit: bool = False
    """A budget rests on `max_output_tokens`, so it is sent even if the caller set none."""

    def held(self, call_id: Any, arguments: Any) -> Any:
        return self.recall.held(call_id, arguments) if self.quirks.signatures and isinstance(call_id, str) else None

    def accepts(self, signature: Any) -> bool:
        return bool(signature) and self.quirks.signatures and not self.recall.is_foreign(str(signature))

    def effort(self, wanted: str | None, usual: tuple[str, ...] = ("low", "medium", "high")) -> str | None:
        """The nearest effort that it knows."""
        if wanted not in THINKING_BUDGETS:
            return wanted
        order = list(THINKING_BUDGETS)
        return min(self.quirks.efforts or usual, key=lambda known: abs(order.index(known) - order.index(wanted)))


class Unfit(Exception):
    """The target cannot express the request. `what` names the feature and may be logged; `detail` never is."""

    def __init__(self, what: str, detail: str | None = None) -> None:
        super().__init__(what)
        self.what = what
        self.detail = detail or what

    @classmethod
    def of_type(cls, what: str, type: str | None) -> "Unfit":
        return cls(f"{what} {known(type)}", f"{what} {str(type)[:60]}")


@define
class Draft:
    """One attempt's body. A field stays the caller's own bytes until it is opened."""

    fields: dict[str, Any]
    dropped: list[str] = Factory(list)
    aliases: dict[str, str] = Factory(dict)
    """Tool names as the caller knows them, by the name that the target was given."""
    output_limit: int | None = None

    def open(self, name: str) -> Any:
        value = self.fields.get(name)
        if isinstance(value, Raw):
            value = self.fields[name] = jsonio.decode(_ANY, value)
        return value

    def open_object(self, name: str) -> Json:
        return value if isinstance(value := self.open(name), dict) else {}

    def note(self, what: str) -> None:
        """It is logged, so a name that the caller chose has to go through `known`."""
        if len(self.dropped) < MAX_DROPPED and what not in self.dropped:
            self.dropped.append(what)

    def drop(self, *names: str) -> None:
        for name in names:
            if self.open(name) is not None:
                self.note(name)
            self.fields.pop(name, None)

    def tune(self, tuning: Mapping[str, Any], names: Mapping[str, str] | Iterable[str]) -> Json:
        """The tuning that the target has names for."""
        own = names if isinstance(names, Mapping) else {name: name for name in names}
        for name in tuning:
            if name not in own:
                self.note(name)
        return {own[name]: value for name, value in tuning.items() if name in own}

    def limit_output(self, wanted: Any, target: Target) -> Any:
        cap = target.max_output_tokens
        unset = not isinstance(wanted, int) or wanted < 1
        if cap and (target.needs_limit if unset else wanted > cap):
            self.note(f"output tokens above {cap}")
            wanted = cap
        self.output_limit = wanted if isinstance(wanted, int) else None
        return wanted

    def rename(self, holder: Any, legal: re.Pattern[str]) -> None:
        """Gives `holder["name"]` a name that the target takes, the same on every turn."""
        name = holder.get("name") if isinstance(holder, dict) else None
        if isinstance(name, str) and not legal.fullmatch(name):
            plain = re.sub(r"[^A-Za-z0-9_-]", "_", name if len(name) < 52 else f"{name[:15]}_{name[-36:]}")
            alias = holder["name"] = f"{'' if plain[:1].isalpha() else 't'}{plain}_{_short_hash(name)}"
            self.aliases[alias] = name

    def check_tool_count(self, count: int, target: Target) -> None:
        if (most := target.quirks.max_tools) is not None and count > most:
            raise Unfit(f"more than {most} tools", f"{count} tools, since its limit is {most}")


class CallIds:
    """Makes tool call ids legal and unique. An id depends only on the history before it, so prefixes stay cached."""

    def __init__(self, legal: str) -> None:
        self._legal = re.compile(legal)
        self._used: set[str] = set()
        self._repeats: dict[str, int] = {}
        self._unanswered: dict[str, deque[str]] = {}

    def mend_call(self, holder: Json, field: str) -> None:
        old = new = str(holder.get(field) or "")
        while new in self._used or not self._legal.fullmatch(new):
            self._repeats[old] = self._repeats.get(old, 0) + 1
            new = _short_hash(f"{old}\n{self._repeats[old]}")
        self._used.add(new)
        self._unanswered.setdefault(old, deque()).append(new)
        holder[field] = new

    def mend_result(self, holder: Json, field: str) -> None:
        if waiting := self._unanswered.get(str(holder.get(field) or "")):
            holder[field] = waiting.popleft()


def _short_hash(text: str) -> str:
    """Nine letters and digits, which is the one form of id that every provider takes."""
    return hashlib.sha256(text.encode()).hexdigest()[:9]
