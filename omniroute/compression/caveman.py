"""The engine for prose: it takes the filler out of English. Code, quotes, paths, numbers and negations stay exact."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, get_args

from omniroute.compression.failures import has_failure_word
from omniroute.compression.rtk.custom import regex

Intensity = Literal["lite", "full", "ultra"]

# A rule's name, the least intensity that uses it, and its phrases: "phrase" goes, and "phrase=other" is replaced.
RULES: dict[str, tuple[Intensity, str]] = {
    "pleasantries": (
        "lite",
        "please,kindly,could you please,can you please,would you please,i was wondering if you could,"
        "i would like you to,i'd like you to,i would appreciate it if you could,"
        "it would be great if you could,go ahead and",
    ),
    "throat-clearing": (
        "lite",
        "it is important to note that,it's important to note that,it is worth noting that,it should be noted that,"
        "please note that,as a matter of fact,needless to say,basically,essentially,obviously,honestly",
    ),
    "wordiness": (
        "lite",
        "in order to=to,due to the fact that=because,in the event that=if,at this point in time=now,"
        "for the purpose of=for,with regard to=about,with respect to=about,a large number of=many,is able to=can,"
        "are able to=can,has the ability to=can,"
        "make use of=use,take a look at=look at,in spite of=despite,prior to=before",
    ),
    "articles": ("full", "the,a,an"),
    "fillers": ("full", "actually,simply,make sure that=ensure,as well as=and,for example=e.g."),
    "emphasis": ("ultra", "really,very,quite,certainly,definitely"),
    "asking": ("ultra", "could you,can you,i want you to,i need you to"),
    "connectives": (
        "ultra",
        "however=but,therefore=so,furthermore=also,moreover=also,additionally=also,in addition to=besides",
    ),
}
_FENCE = re.compile(r" {0,3}+(```|~~~)")
_PROSE = re.compile(r" {0,3}+(?:(?:[-*•]|\d++[.)]) ++)?+[A-Za-z]")
_CODE = re.compile(
    r"[{}=|\\]|;\s*+$|\w\(|->|::|\t|   |^(?:import|from|def|class|return|select|git|npm|pip|sudo|cd|rm) "
)
_ENGLISH = re.compile(r"\b(?:the|and|you|that|with|this|please|of)\b", re.IGNORECASE)
_QUOTED = r"`[^`]*+`?|\"[^\"]*+\"?|“[^”]*+”?|(?<!\w)'[^']*+'?"
# Around these words, taking one out would change the meaning: "a few", "not very", "plan a or b".
_AFTER_A = r"(?:few|little|and|or|is|to|in|if|as|on|at|was|has|be|then|for|with|from|by|of|not|[a-z])\b"
_NEGATED = re.compile(r"(?:\bnot|n['’]t|\bno|\bnever|\bcannot|\bword|\bletter|\bvariable) $", re.IGNORECASE)


def compress(text: str, intensity: Intensity, skipped: tuple[str, ...] = (), preserved: Sequence[str] = ()) -> str:
    """A line that looks like code, reports an error or matches a `preserved` regex is left whole."""
    if text.lstrip().startswith(("<", "{", "[")) or not _ENGLISH.search(text):
        return text
    pattern, replacements = _rules(intensity, skipped)

    def shorten(found: re.Match[str]) -> str:
        phrase, start = found["phrase"], found.start()
        if not phrase or phrase == "A" or (len(phrase) > 1 and phrase.isupper()):
            return found[0]
        if not (new := replacements[phrase.lower()]) and _NEGATED.search(found.string[max(0, start - 10) : start]):
            return found[0]
        return new and (new.capitalize() if phrase[0].isupper() else new) + " "

    lines, fence = text.split("\n"), None
    for index, line in enumerate(lines):
        if marker := _FENCE.match(line):
            fence = None if fence == marker[1] else fence or marker[1]
        elif fence is None and _is_prose(line) and not any(regex(each).search(line) for each in preserved):
            lines[index] = pattern.sub(shorten, line)
    return "\n".join(lines)


def _is_prose(line: str) -> bool:
    if not (_PROSE.match(line) and _ENGLISH.search(line)) or _CODE.search(re.sub(_QUOTED, "", line)):
        return False
    label, colon, _ = line[:80].partition(":")
    return not (colon and has_failure_word(label))


@lru_cache(maxsize=16)
def _rules(intensity: Intensity, skipped: tuple[str, ...]) -> tuple[re.Pattern[str], dict[str, str]]:
    levels = get_args(Intensity)[: get_args(Intensity).index(intensity) + 1]
    phrases = (
        each
        for name, (least, own) in RULES.items()
        if least in levels and name not in skipped
        for each in own.split(",")
    )
    replacements = dict(phrase.partition("=")[::2] for phrase in phrases)
    choices = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True))) or "(?!)"
    words = rf"(?<![^ (])(?!a {_AFTER_A}|(?<=\bto )please)(?P<phrase>{choices})(?:(?<=ly),)?+ (?=[A-Za-z`\"])"
    return re.compile(f"{_QUOTED}|{words}", re.IGNORECASE | re.ASCII), replacements
