"""Sets one value in a JSON file with comments, and leaves every other character as it was."""

import json
import re
from collections.abc import Sequence

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|//[^\n]*|/\*.*?(?:\*/|\Z)|[{}\[\]:,]|[^\s{}\[\]:,"/]+|\S', re.DOTALL)


def loads(text: str) -> object:
    return _parsed(text, tokens) if (tokens := _tokens(text)) else {}


def _tokens(text: str) -> list[re.Match[str]]:
    return [token for token in _TOKEN.finditer(text) if not re.fullmatch(r"(?s)//.*|/\*.*\*/", token[0])]


def with_value(text: str, path: Sequence[str], value: object) -> str:
    """`None` removes it. Raises `ValueError`, naming the line, unless the text is a JSON object."""
    tokens = _tokens(text)
    if not tokens:
        return with_value(text + "\n" * bool(text.strip()) + "{}\n", path, value)
    _parsed(text, tokens)
    start, depth = 0, 0
    while depth < len(path):
        if tokens[start][0] != "{":
            raise ValueError(f"{'.'.join(path[:depth]) or 'the file'} is not an object")
        members = _members(tokens, start)
        if path[depth] not in members:
            break
        start, depth = members[path[depth]], depth + 1
    if value is None:
        return _without_member(text, tokens, start) if depth == len(path) else text
    newline = "\r\n" if "\r\n" in text else "\n"
    unit = found[1] if (found := re.search(r'\n([ \t]+)"', text)) else "  "
    if depth == len(path):
        written = json.dumps(value, indent=unit).replace("\n", newline + unit * depth)
        return text[: tokens[start].start()] + written + text[tokens[_end(tokens, start)].end() :]
    for name in reversed(path[depth:]):
        value = {name: value}
    member = json.dumps(value, indent=unit)[1:-2].replace("\n", newline + unit * depth)
    at = tokens[start].end()
    return text[:at] + member + ("," if members else newline + unit * depth) + text[at:]


def _without_member(text: str, tokens: list[re.Match[str]], value_at: int) -> str:
    name, last = tokens[value_at - 2], _end(tokens, value_at)
    head = text[: name.start()]
    if tokens[last + 1][0] == ",":
        last += 1
    elif (before := tokens[value_at - 3])[0] == ",":
        head = head[: before.start()] + head[before.end() :]
    rest = text[tokens[last].end() :]
    on_its_own_line = head.rstrip(" \t").endswith("\n") and rest.startswith(("\n", "\r\n"))
    return head.rstrip(" \t") + rest.partition("\n")[2] if on_its_own_line else head + rest


def _parsed(text: str, tokens: list[re.Match[str]]) -> object:
    """Comments and trailing commas become spaces, so that an error keeps its line."""
    plain, position = [], 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=True):
        trailing = token[0] == "," and following is not None and following[0] in "}]"
        plain += [re.sub(r"[^\n]", " ", text[position : token.start()]), " " if trailing else token[0]]
        position = token.end()
    return json.loads("".join(plain))


def _members(tokens: list[re.Match[str]], start: int) -> dict[str, int]:
    """Where each value begins, in the object that opens at `start`."""
    members, index = {}, start + 1
    while tokens[index][0] != "}":
        members[json.loads(tokens[index][0])] = index + 2
        index = _end(tokens, index + 2) + 1
        index += tokens[index][0] == ","
    return members


def _end(tokens: list[re.Match[str]], index: int) -> int:
    depth = 0
    while depth := depth + (tokens[index][0] in ("{", "[")) - (tokens[index][0] in ("}", "]")):
        index += 1
    return index
