"""Folds that suit many tools' output. Each takes and gives a text in which every line begins with a line break."""

import re

from omniroute.compression.failures import failing

_ANSI = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b\n]*+(?:\x07|\x1b\\)|[()][A-Z0-9])")
_RULE = re.compile(r"\n([=_⎯─━-])\1{5,}+( .*+|(?![^\n]))")
_BLANKS = re.compile(r"\n\n\n+")
_SAME_LINES = re.compile(r"(\n[^\n]{8,}+)\1+(?![^\n])")

_GUTTER_RUN = re.compile(r"\n[ >]*+\d*+ *+[|│].*(?:\n[ >]*+\d*+ *+(?:[|│]|(?<=  )[:·] ).*)++")
_GUTTER = re.compile(r"\n *+(>?) *+(\d*+) *+[|│:·]([ |_/]*+)((?:[\^~+─┬╰-]|`--)?)(.*)")
_UNDERLINE = re.compile(r"^(?:[ ^~+|_─┬│╰-]|`--)*+")
_BOX = re.compile(r"\n ++(?:(?:,-|╭─)\[(.*)\]|`----|╰────)(?![^\n])")
_CARETS = re.compile(r"\n *+(?:[~^]++|\|) *+(?![^\n])")

_FRAME = r"\n[ \t]++(?:at |❯ |from |(?:async |new )?+\S++ \((?=node:|file:|/)|(?=node:))"
_FOREIGN = (
    r"node:|node_modules/|<anonymous>\)|/rustc/|java\.base/|jdk\.internal|org\.(?:junit|apache\.maven|gradle|testng)\."
    r"|org\.(?:springframework|apache\.catalina|apache\.tomcat)\.|/gems/"
)
_FOREIGN_FRAMES = re.compile(rf"({_FRAME}.*+)(?:{_FRAME}(?=.*?(?:{_FOREIGN})).*+)++")
_RUNTIME_FRAMES = re.compile(
    r"(?:\n ++\d++: .*+\n ++at /rustc/.*+|\n(?:created by )?+(?:testing\.|runtime\.|panic\().*+\n\t.*+)++"
)
"""Rust's and Go's, which take two lines each."""
_STACK = re.compile(r'\n[ \t]++(?:at |File ").*+(?:\n[ \t]++\S.*+){2,}+')

_PLACE = r"(?=[^\s:()]*?\.[A-Za-z])[\w./~@\\-][^\s:()]*+(?::\d++(?::\d++)?+|\(\d++(?:,\d++)?+\)|:\[\d++,\d++\])"
_DIAGNOSTIC = re.compile(rf"\n((?:\[[A-Z]++\] )?+)({_PLACE})([: ].*+(?:\n(?:[ \t]++\S|\S++ note: ).*+)*+)")
_HIT = re.compile(r"\n()([^\s:]++:\d++)(:.*+)")
SHORTEST_GROUPED = 16


def without_colours(text: str) -> str:
    return _ANSI.sub("", text) if "\x1b" in text else text


def as_last_drawn(text: str) -> str:
    """A line that was drawn again and again, as a terminal would leave it."""
    if "\r" not in text:
        return text
    lines = []
    for line in text.split("\n"):
        *earlier, last = [part for part in line.split("\r") if part.strip()] or [""]
        lines += [*(earlier[index] for index in sorted(failing(earlier))), last] if earlier else [last]
    return "\n".join(lines)


def rules(text: str) -> str:
    text = _RULE.sub(lambda found: f"\n{found[1] * 3}{found[2].rstrip(found[1] + ' ')}", text)
    return _BLANKS.sub("\n\n", text)


def same_lines(text: str, least: int = 3) -> str:
    def fold(found: re.Match[str]) -> str:
        count = len(found[0]) // len(found[1])
        return f"{found[1]} [{count} times]" if count >= least and found[1].strip() else found[0]

    return _SAME_LINES.sub(fold, text)


def code_frames(text: str) -> str:
    """Of a source excerpt, only the lines that are pointed at, and the words that point."""

    def fold(found: re.Match[str]) -> str:
        rows = _GUTTER.findall(found[0])
        pointing = [not number and bool(mark or (lead + rest).strip() == "|") for _, number, lead, mark, rest in rows]
        hanging = sum(not (number or mark) and rest.strip(" |")[:1] not in "`" for _, number, _, mark, rest in rows)
        if not any(pointing) or hanging > 1:  # Only its column tells what such a label is about.
            return found[0]
        kept = []
        for (arrow, number, lead, mark, rest), pointed_at in zip(rows, [*pointing[1:], False], strict=False):
            if number and (pointed_at or arrow):
                kept.append(f"\n {number} | {(lead + mark + rest).strip()}")
            elif not number and (words := _UNDERLINE.sub("", rest)):
                kept.append(f"\n  ^ {words}")
        return "".join(kept) or found[0]

    if "|" in text or "│" in text:
        text = _GUTTER_RUN.sub(fold, text)
    if ",-[" in text or "╭─[" in text:
        text = _BOX.sub(lambda edge: f"\n {edge[1]}" if edge[1] else "", text)
    return _CARETS.sub("", text)


def stacks(text: str) -> str:
    """Drops the frames of runtimes and libraries but the topmost, and a stack that has been shown already."""
    seen: set[str] = set()

    def once(found: re.Match[str]) -> str:
        if found[0] not in seen:
            seen.add(found[0])
            return found[0]
        first = found[0].split("\n", 2)[1]
        return f"\n{first}\n  [the rest as above]"

    return _STACK.sub(once, _FOREIGN_FRAMES.sub(r"\1", _RUNTIME_FRAMES.sub("", _CARETS.sub("", text))))


def diagnostics(text: str) -> str:
    return _by_message(_DIAGNOSTIC, text)


def search_hits(text: str) -> str:
    """Hits with lines of context around them stay where they are."""
    return text if "\n--\n" in text or re.search(r"\n[^\s:]+?-\d++-", text) else _by_message(_HIT, text)


def _by_message(record: re.Pattern[str], text: str) -> str:
    """A message that comes again is shown once, with all its places."""
    parts = record.split(text)
    others: dict[tuple[str, str], tuple[int, list[str]]] = {}
    for at in range(1, len(parts), 4):
        level, place, message = parts[at : at + 3]
        first, places = others.setdefault((level, message), (at, []))
        if first == at or len(message) < SHORTEST_GROUPED:
            parts[at] = f"\n{level}"
        else:
            places.append(place)
            parts[at : at + 3] = "", "", ""
    for at, places in others.values():
        if places:
            parts[at + 2] += f"\n  same at {' '.join(places)}"
    return "".join(parts)


def middle(text: str, most_lines: int) -> str:
    """Cuts from the middle, but no line that reports trouble or names a place, nor the line after one."""
    lines = text.split("\n")[1:]
    if len(lines) <= most_lines:
        return text
    wanted = failing(lines) | {index for index, line in enumerate(lines) if _A_PLACE.search(line)}
    return "\n" + "\n".join(
        keeping(lines, {*wanted, *(index + 1 for index in wanted)}, most_lines // 2, most_lines // 2)
    )


_A_PLACE = re.compile(r"\.\w{1,8}+[:(]\d|, line \d")


def keeping(lines: list[str], wanted: set[int], head: int, tail: int) -> list[str]:
    kept, gap = [], 0
    for index, line in enumerate(lines):
        if index < head or index >= len(lines) - tail or index in wanted:
            kept += [f"[{gap} lines cut]", line] if gap else [line]
            gap = 0
        else:
            gap += 1
    return [*kept, f"[{gap} lines cut]"] if gap else kept
