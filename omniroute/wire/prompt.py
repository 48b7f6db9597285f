"""The one message model that a request passes through between unlike formats."""

from collections import deque
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from attrs import Factory, define, frozen

from omniroute.base import jsonio
from omniroute.base.errors import Refusal, invalid

Json = dict[str, Any]
Role = Literal["system", "user", "assistant"]
NO_RESULT = "(No result was recorded for this call.)"
THINKING_BUDGETS = {
    "none": 0,
    "minimal": 1024,
    "low": 2048,
    "medium": 8192,
    "high": 16384,
    "xhigh": 24576,
    "max": 32000,
}
"""The tokens that stand for each effort, for targets that know only one of the two."""

_ESCAPES = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t"})
_OBJECT = msgspec.json.Decoder(Json)


@define
class Text:
    text: str
    cache: Json | None = None


@define
class Media:
    kind: Literal["image", "file", "audio"]
    url: str | None = None
    mime: str | None = None
    base64: str | None = None
    name: str | None = None
    detail: str | None = None
    cache: Json | None = None

    @classmethod
    def at(cls, kind: Literal["image", "file"], url: str, **rest: Any) -> "Media":
        head, comma, data = url.partition(";base64,")
        if comma and head.startswith("data:"):
            return cls(kind, mime=head[5:].partition(";")[0].lower().replace("/jpg", "/jpeg"), base64=data, **rest)
        return cls(kind, url, **rest)

    @property
    def any_url(self) -> str:
        return self.url or f"data:{self.mime};base64,{self.base64}"


@define
class Thought:
    """Reasoning as the client has it. Signed reasoning never crosses formats: see `Recall`."""

    text: str


@define
class ToolCall:
    id: str
    name: str
    arguments: str | Json
    cache: Json | None = None

    def as_text(self) -> str:
        return (self.arguments or "{}") if isinstance(self.arguments, str) else jsonio.encode(self.arguments).decode()

    def as_object(self) -> Json:
        """A call that a model once garbled must not end the conversation."""
        found = read_arguments(self.arguments) if isinstance(self.arguments, str) else self.arguments
        return {"unparsed_arguments": self.arguments} if found is None else found


@define
class ToolResult:
    id: str
    content: list[Text | Media]
    is_error: bool = False
    cache: Json | None = None

    def text(self) -> str:
        return joined(self.content)

    def flagged_text(self) -> str:
        """For formats that have no flag for a failed call."""
        text = self.text()
        return f"Error: {text}" if self.is_error and "error" not in text[:20].lower() else text

    def media(self) -> list[Media]:
        return [part for part in self.content if isinstance(part, Media)]


Part = Text | Media | Thought | ToolCall | ToolResult


@define
class Turn:
    role: Role
    parts: list[Part]


@frozen
class Tool:
    """Every tool is offered as a function. `kind`, `namespace` and `own_name` say how its caller declared it."""

    name: str
    description: str | None
    schema: Json | None
    strict: bool = False
    cache: Json | None = None
    kind: Literal["function", "custom", "search"] = "function"
    namespace: str | None = None
    own_name: str | None = None


@frozen
class OutputFormat:
    schema: Json | None
    """`None` for any JSON object."""
    name: str = "output"
    strict: bool = False


@define
class Prompt:
    turns: list[Turn] = Factory(list)
    system: list[Text] = Factory(list)
    tools: dict[str, Tool] = Factory(dict)
    tool_mode: Literal["auto", "none", "required"] | None = None
    forced_tool: str | None = None
    parallel_calls: bool | None = None
    max_tokens: int | None = None
    tuning: Json = Factory(dict)
    """Sampling and the like, under the names that Chat gives them. A target drops what it has no name for."""
    effort: str | None = None
    thinking_budget: int | None = None
    output: OutputFormat | None = None
    dropped: list[str] = Factory(list)
    untidy: bool = False
    """As the caller wrote it, a call lacked its result, or a result had no call or held an attachment."""

    def add(self, role: Role, parts: Iterable[Part]) -> None:
        """Joins what the caller split. A system turn in mid-conversation becomes the user's, which all targets take
        and which leaves the cached prefix as it was."""
        kept = [part for part in parts if not isinstance(part, Text | Thought) or part.text.strip()]
        if role == "system" and not self.turns:
            self.system += [part for part in kept if isinstance(part, Text)]
            kept = [part for part in kept if not isinstance(part, Text)]
        role = "assistant" if role == "assistant" else "user"
        if role == "user" and any(isinstance(part, ToolCall) for part in kept):
            raise invalid("messages", "has a tool call in a turn that is not the assistant's")
        if kept and self.turns and self.turns[-1].role == role:
            self.turns[-1].parts += kept
        elif kept:
            self.turns.append(Turn(role, kept))

    def offer(self, tool: Tool) -> None:
        self.tools[tool.name] = tool

    def pair_calls(self) -> None:
        """Gives each call exactly one result, at the start of the next turn and in the calls' order."""
        waiting: dict[str, deque[tuple[list[Part], int]]] = {}
        answers: list[list[Part]] = []
        unanswered = 0
        for turn in self.turns:
            own: list[Part] = []
            answers.append(own)
            rest: list[Part] = []
            fresh: set[str] = set()
            for part in turn.parts:
                if isinstance(part, ToolCall):
                    if part.id not in fresh:  # Some providers number their calls afresh in every turn.
                        fresh.add(part.id)
                        waiting[part.id] = deque()
                    waiting[part.id].append((own, len(own)))
                    own.append(ToolResult(part.id, [Text(NO_RESULT)]))
                    unanswered += 1
                if not isinstance(part, ToolResult):
                    rest.append(part)
                elif waiting.get(part.id):
                    slots, index = waiting[part.id].popleft()
                    slots[index], unanswered = part, unanswered - 1
                    self.untidy |= bool(part.media())
                else:
                    self.untidy = True
                    rest += [Text(f"Result of an earlier tool call:\n{part.flagged_text()}"), *part.media()]
            turn.parts = rest
        self.untidy |= bool(unanswered)
        turns, self.turns = self.turns, []
        for turn, results in zip(turns, answers, strict=True):
            self.add(turn.role, turn.parts)
            self.add("user", results)
        if not self.turns:
            self.turns.append(Turn("user", [Text("(empty)")]))

    def effort_level(self) -> str | None:
        budget = self.thinking_budget
        if self.effort or budget is None:
            return self.effort
        return next((level for level in ("none", "low", "medium") if budget <= 2 * THINKING_BUDGETS[level]), "high")

    def budget_tokens(self) -> int | None:
        return THINKING_BUDGETS.get(self.effort or "") if self.thinking_budget is None else self.thinking_budget


def custom_tool(name: str, description: str | None, grammar: str | None, **origin: Any) -> Tool:
    """A tool that takes free text, as a function with one string."""
    about = "The tool's whole input, as raw text." + (f" It must follow this grammar:\n{grammar}" if grammar else "")
    schema = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": about}},
        "required": ["input"],
    }
    return Tool(name, description, schema, kind="custom", **origin)


def custom_input(arguments: str) -> str:
    """The raw text of a call to a `custom_tool`. Models also misname it, leave line breaks raw, or skip the JSON."""
    found = read_arguments(arguments) or read_arguments(arguments.strip().translate(_ESCAPES)) or {}
    text = found.get("input") if len(found) != 1 else next(iter(found.values()))
    return text if isinstance(text, str) else arguments


def read_arguments(text: str) -> Json | None:
    try:
        return jsonio.decode(_OBJECT, text.strip().encode() or b"{}")
    except Refusal:
        return None


def joined(parts: Iterable[Part]) -> str:
    return "\n\n".join([part.text for part in parts if isinstance(part, Text) and part.text])


def objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
