"""Folds a browser's accessibility tree. Every interactive element keeps its role, name, state and ref."""

import json
import re

import msgspec

from omniroute.compression.failures import has_failure_word

SIGN = "[ref="
LEAST_NODES = 5
LEAST_ECHO_CHARS = 40
_RUN = re.compile(r"^ *+- .*+(?:\n *+- .*+)*+", re.MULTILINE)
_NODE = re.compile(
    r"""^( *+)- '?+(/?+[a-z]++)((?: "(?:[^"\\\n]++|\\.)*+")?+)((?: \[(?!ref=)[^\]\n]*+\])*+)((?: \[ref=\w++\])?+)"""
    r"""((?: \[[^\]\n]*+\])*+)'?+(?:(:) ?+(.*+))?+\r?$|^.*+""",
    re.MULTILINE,
)
_INTERACTIVE = frozenset(
    [
        "button",
        "link",
        "textbox",
        "searchbox",
        "checkbox",
        "radio",
        "combobox",
        "listbox",
        "option",
        "switch",
        "slider",
        "spinbutton",
        "tab",
        "menuitem",
        "menuitemcheckbox",
        "menuitemradio",
        "treeitem",
        "gridcell",
        "scrollbar",
        "iframe",
        "dialog",
        "alertdialog",
    ]
)
_WORDLESS = frozenset(
    [
        "generic",
        "text",
        "paragraph",
        "list",
        "listitem",
        "rowgroup",
        "row",
        "cell",
        "columnheader",
        "rowheader",
        "strong",
        "emphasis",
        "separator",
        "none",
        "presentation",
    ]
)
"""Their role tells nothing that their text does not."""
_NEW_LINE = frozenset(
    [
        "listitem",
        "row",
        "article",
        "paragraph",
        "heading",
        "group",
        "form",
        "table",
        "dialog",
        "alertdialog",
        "alert",
        "region",
        "navigation",
        "main",
        "banner",
        "contentinfo",
        "complementary",
        "tablist",
        "tabpanel",
        "menu",
    ]
)
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')
_TABULAR = ("row", "cell", "columnheader", "rowheader")
_POINTER = " [cursor=pointer]"


def fold_trees(text: str, most_chars: int, rest_hint: str) -> str:
    """Only the runs of lines that are such a tree change. In JSON, those inside its strings do."""

    def in_string(literal: re.Match[str]) -> str:
        if SIGN not in literal[0] or (folded := in_text(plain := json.loads(literal[0]))) == plain:
            return literal[0]
        return json.dumps(folded, ensure_ascii=False)

    def in_text(plain: str) -> str:
        return _RUN.sub(lambda run: _fold(run, most_chars, rest_hint), plain)

    if SIGN not in text:
        return text
    return _STRING.sub(in_string, text) if _is_json(text) else in_text(text)


def _is_json(text: str) -> bool:
    try:
        return bool(msgspec.json.decode(text, type=msgspec.Raw))
    except (msgspec.DecodeError, RecursionError):
        return False


def _fold(run: re.Match[str], most_chars: int, rest_hint: str) -> str:
    nodes = _NODE.findall(run[0])
    if sum(1 for node in nodes if node[4]) < LEAST_NODES:
        return run[0]
    lines: list[list[str]] = [[]]
    label, echoes = "", set[str]()
    line_depth, item_depth = 0, -1
    for (indent, role, name, state, ref, after, opens, words), raw in zip(nodes, run[0].split("\n"), strict=True):
        depth = len(indent)
        item_depth = item_depth if depth > item_depth else -1
        if depth <= line_depth or (role in _NEW_LINE and item_depth < 0) or role in ("listitem", "row"):
            line_depth = depth
            item_depth = depth if role in ("listitem", "row") else item_depth
            if lines[-1]:
                lines.append([])
        line = lines[-1]
        if role in _INTERACTIVE or _POINTER in after or _POINTER in state:
            if line and line[-1] == name[2:-1]:
                line.pop()
            label = name[2:-1]
            words = "" if role in ("button", "link") and words in label else words
            after = after.replace(_POINTER, "") if role in _INTERACTIVE else after
            line.append(f"{role}{name}{state}{ref}{after}: {words}" if words else f"{role}{name}{state}{ref}{after}")
        elif role in _WORDLESS:
            if (words := words or name[2:-1] * (not opens or role not in _TABULAR)) and words != label:
                if len(words) >= LEAST_ECHO_CHARS and label:  # The same sentence about another control.
                    echo = words.lower().replace(label.lower(), "\0")
                    words = "(likewise)" if echo in echoes and "\0" in echo and not has_failure_word(words) else words
                    echoes.add(echo)
                line.append(words)
            elif role == "cell" and not opens:
                line.append("-")
        elif role == "/url":
            line += [] if label else [words]
        elif not role:
            line.append(raw.strip())
        elif name or words or not (role == "img" or (role == "heading" and item_depth >= 0)):
            line.append(f"{role}{name}{state}{after}: {words}" if words else f"{role}{name}{state}{after}")
    folded = "\n".join(["; ".join(line) for line in lines if line])
    if len(folded) <= most_chars:
        return f"{folded}\n[Layout nodes and named links' URLs are left out.]"
    end = max(folded.rfind("\n", 0, most_chars), folded.rfind("]; ", 0, most_chars) + 1) or most_chars
    return f"{folded[:end]}\n[The tree is cut here, before {folded.count(SIGN, end)} more refs. {rest_hint}]"
