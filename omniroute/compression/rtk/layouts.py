"""Folds for one layout each: diffs, long listings, status lists, drawn trees, and ESLint's and Go's reports."""

import re
from collections import Counter, defaultdict

import msgspec

_FILE_HEAD = re.compile(
    r"\ndiff --git a/(\S++) b/\1((?:\n(?:new|deleted|old) .*+)*+)(?:\nindex .*+)?+(?:\n--- .*+\n\+\+\+ .*+)?+(?![^\n])"
)
_HUNK = re.compile(r"\n@@ -(\d++)(?:,(\d++))?+ \+(\d++)(?:,(\d++))?+ @@(.*+)((?:\n[ +\\-].*+)++)")
_ENTRY = re.compile(
    r"\n([-dl][-rwxsStT]{9}[.+@]?+) ++\d++ (\S++ ++\S++) ++([\d.,]++[KMGTB]?+) "
    r"(\w{3} ++\d++ ++[\d:]++|[\d-]{10} [\d:]++) (.*+)"
)
_LABELLED = re.compile(r"\n\t([a-z ]++:) ++.*+(?:\n\t\1.*+){2,}+")
_BRANCH = r"\n((?:[│| ][ \xa0]{1,3}+)*+)(?:[├└]─[─┬]|[|`+]--) "
_BRANCHES = re.compile(rf"{_BRANCH}(.*+)")
_DRAWN_TREE = re.compile(rf"(?:{_BRANCH}.*+){{8,}}+")
_GO_EVENT = re.compile(r'\n\{"(?:Time|ImportPath)":.*+')
_PROBLEM = re.compile(r"\n ++(\d++:\d++) ++(error|warning) ++(.*+)")


def diff(text: str) -> str:
    """Every changed line, under its own line numbers. The heading has no counts, so it must not look like a hunk's."""
    return _FILE_HEAD.sub(r"\ndiff \1\2", _HUNK.sub(_changes, text))


def _changes(hunk: re.Match[str]) -> str:
    lines, old, new = hunk[6].split("\n")[1:], int(hunk[1]), int(hunk[3])
    ends, heading, kept, apart = (old + int(hunk[2] or 1), new + int(hunk[4] or 1)), hunk[5], [""], True
    for index, line in enumerate(lines):
        if (old, new) == ends and line[0] != "\\":
            return "\n".join([*kept, *lines[index:]])
        if line[0] != " ":
            kept += [f"@ -{old} +{new}{heading}", line] if apart and line[0] != "\\" else [line] * (not apart)
            heading = ""
        old, new, apart = old + (line[0] in " -"), new + (line[0] in " +"), line[0] == " "
    return "\n".join(kept) if (old, new) == ends else hunk[0]


def listing(text: str) -> str:
    """What most entries share is said once. An entry shows only where it differs."""
    entries = _ENTRY.findall(text)
    if len(entries) < 8:
        return text
    modes = {kind: Counter(each[0] for each in entries if each[0][0] == kind).most_common(1) for kind in "-d"}
    usual_modes = [own[0][0] for own in modes.values() if own]
    usual_owner, usual_time = (Counter(each[column] for each in entries).most_common(1)[0][0] for column in (1, 3))

    def brief(found: re.Match[str]) -> str:
        mode, owner, size, time, name = found.groups()
        odd = (
            f" {mode}" * (mode not in usual_modes)
            + f" {owner}" * (owner != usual_owner)
            + f" {time}" * (time != usual_time)
        )
        if mode[0] != "d":
            return f"\n{name} {size}{odd}"
        return "" if name in (".", "..") and mode in usual_modes and owner == usual_owner else f"\n{name}/{odd}"

    return f"\n[name and size; unless shown: {' or '.join(usual_modes)} {usual_owner} {usual_time}]" + _ENTRY.sub(
        brief, text
    )


def status(text: str) -> str:
    def once(found: re.Match[str]) -> str:
        paths = (line.partition(":")[2].lstrip() for line in found[0].split("\n")[1:])
        return f"\n\t{found[1]}\n " + "\n ".join(paths)

    return _LABELLED.sub(once, text)


def stylish(text: str) -> str:
    """A problem that reads like the last one of its rule shows only the rule."""
    last: dict[str, tuple[str, str]] = {}

    def brief(found: re.Match[str]) -> str:
        message, gap, rule = found[3].rpartition("  ")
        said = found[2], message.rstrip()
        if gap and last.get(rule) == said:
            return f"\n {found[1]} {rule} again"
        last[rule] = said
        return f"\n {found[1]} {found[2]} {said[1]}{gap}{rule}"

    return _PROBLEM.sub(brief, text)


def drawn_trees(text: str) -> str:
    """A space for each level in place of the lines. A branch that was the same wherever it stood is only named."""
    identities: dict[tuple[object, ...], int] = {}
    seen_as: dict[str, set[int]] = defaultdict(set)

    def fold(tree: re.Match[str]) -> str:
        rows = _BRANCHES.findall(tree[0])
        levels = {width: level for level, width in enumerate(sorted({len(lines) for lines, _ in rows}), 1)}
        kept: list[str] = []
        branches: list[tuple[int, int, str, list[int]]] = [(-1, 0, "", [])]
        for level, name in [*((levels[len(lines)], name) for lines, name in rows), (0, "")]:
            while branches[-1][0] >= level:
                _, at, own, children = branches.pop()
                identity = identities.setdefault((own, *children), len(identities))
                if seen_as[own] == {identity} and len(kept) - at > 2:
                    kept[at:] = [f"{kept[at]} [as above]"]
                seen_as[own].add(identity)
                branches[-1][3].append(identity)
            branches.append((level, len(kept), name, []))
            kept.append(f"\n{' ' * level}{name}")
        return "".join(kept[:-1])

    return _DRAWN_TREE.sub(fold, text) if "── " in text or "`-- " in text else text


class _GoEvent(msgspec.Struct, rename="pascal"):
    action: str
    output: str = ""


def go_events(text: str) -> str:
    """`go test -json` as `go test -v` would give it."""

    def printed(line: re.Match[str]) -> str:
        try:
            output = msgspec.json.decode(line[0], type=_GoEvent).output.removesuffix("\n")
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return line[0]
        return f"\n{output}" if output else ""

    return _GO_EVENT.sub(printed, text)
