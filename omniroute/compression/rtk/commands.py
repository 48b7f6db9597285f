"""Finds the programs whose output a shell command shows."""

import re

MAX_COMMAND_CHARS = 4000
_WORD = re.compile(r"""(?:[^\s'"\\;&|()<>]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+"|[<>]&?+)++|&&|\|\||[;&|\n]""", re.DOTALL)
_SHELL = re.compile(r"(?:ba|z|da)?sh -\w*c (.*)", re.DOTALL)
_WRAPPER = re.compile(
    r"\w++=\S*+ |\S*/(?=[^\s/]++(?: |$))"
    r"|(?:sudo|time|env|nice|nohup|exec|command|npx|bunx|uvx|do|then|xargs)(?: -\S++)*+ "
    r"|timeout(?: -\S++)*+ \S++ |(?:uv|poetry|pipenv|pdm|hatch|pipx) run(?: -\S++)*+ "
    r"|python[\d.]*+ -m |(?:pnpm|yarn|npm|bundle) exec "
)
_GIT_OPTIONS = re.compile(r"^git(?: -[Cc] \S++| --\S++)++")
_SILENT = re.compile(
    r"(?:cd|pushd|export|set|source|\.|mkdir|rm|touch|true|sleep|echo|for|done|fi|if|\w++=\S*+)(?: |$)"
)
_PASSING_ON = re.compile(r"(?:head|tail|tee|cat|less|sort|uniq)(?: |$)|jq(?: -\S++)*+(?: '?\.'?)?$|json\.tool$")


def programs(command: str, depth: int = 0) -> list[str]:
    """Each with its arguments, and without wrappers such as `npx`. A pipe is named by its first program, unless a
    later one picks from the output: that one's choice then stands."""
    pipes: list[list[list[str]]] = [[[]]]
    for word in _WORD.findall(command[:MAX_COMMAND_CHARS]):
        if word == "|":
            pipes[-1].append([])
        elif word in ("&&", "||", ";", "&", "\n"):
            pipes.append([[]])
        elif not re.fullmatch(r"2?>&[12]|2>/dev/null", word):
            pipes[-1][-1].append(word)
    found = []
    for pipe in pipes:
        first, *later = (_unwrapped(" ".join(words)) for words in pipe)
        program = next((each for each in reversed(later) if not _PASSING_ON.match(each)), first)
        if depth < 2 and (inner := _SHELL.match(program)):
            found += programs(inner[1][1:-1] if inner[1][0] in "'\"" else inner[1], depth + 1)
        elif program and not _SILENT.match(program):
            found.append(program)
    return found


def _unwrapped(program: str) -> str:
    for _ in range(8):
        if (wrapper := _WRAPPER.match(program)) is None:
            break
        program = program[wrapper.end() :]
    return _GIT_OPTIONS.sub("git", program)
