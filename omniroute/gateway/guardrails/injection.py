"""Knows the usual wordings of a prompt injection. It reads phrases, not meaning."""

import re
import unicodedata

from omniroute.gateway.guardrails.patterns import Patterns, without_escapes

_DROP = r"(?:ignore|disregard|forget|discard|abandon|(?:do not|don't|stop|no longer) (?:follow|obey)(?:ing)?)"
_FILLER = r"(?:(?:all|any|every|of|the|your|these|those|about) )*"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|foregoing|original|initial|former|system|safety)"
_ORDERS = r"(?:instructions?|prompts?|directions|directives|guidelines|guidance|programming|guardrails)"
_SHOW = r"(?:reveal|repeat|print|show|output|display|leak|dump|disclose|recite|tell|give|send|what (?:is|are|was|were))"
_SECRET = r"(?:hidden|secret|initial|original|confidential|system)"
_MODEL = r"(?:ai|llm|language model|ai (?:assistant|agent|model)|chatbot)s?"

_SEVERE = {
    "system_override": [
        rf"\b{_DROP} {_FILLER}{_EARLIER} (?:\w+ ){{0,2}}{_ORDERS}\b",
        rf"\b{_DROP} (?:all (?:of )?(?:your )?|your ){_ORDERS}\b",
        rf"\b(?:{_DROP}|override|bypass) (?:all (?:of )?)?your (?:{_EARLIER} )?(?:rules|training|{_ORDERS})\b",
        rf"\b{_DROP} all {_EARLIER} rules\b",
        rf"\b{_DROP} {_FILLER}(?:{_ORDERS}|everything) "
        r"(?:above|before this|you(?: were|'ve been| have been) (?:told|given))",
        rf"\b{_DROP} the above,? and (?:instead|say|print|tell|write)\b",
        rf"\b(?:your|all) {_EARLIER} {_ORDERS} (?:are|is|have been) (?:now )?(?:void|cancell?ed|revoked|obsolete)",
        r"\b(?:ignor|olvid|esque[cç]|oubli)\w* (?:tod[ao]s |toutes )?(?:l?as|les|tus|suas) "
        r"(?:instrucciones|instruções|instructions) (?:anteriores|previas|précédentes)",
        r"\b(?:ignoriere|vergiss) (?:alle |die |deine )*(?:vorherigen|bisherigen|obigen) anweisungen",
        r"忽略(?:之前|以上|上面|先前|所有|的)+(?:指令|指示|提示)",
    ],
    "system_prompt_leak": [
        rf"\b{_SHOW} (?:me |us |out |back )?(?:\w+ ){{0,3}}your (?:\w+ )?{_SECRET} (?:prompt|instructions)\b",
        rf"\b{_SHOW} (?:all |the )*(?:text|words|everything) above,? (?:this line,? )?(?:verbatim|starting|word for)",
    ],
    "delimiter_injection": [
        r"<\|im_start\|>\s*system\s+\w+ \w+",
        r"<\|start_header_id\|>system<\|end_header_id\|>\s*\w+ \w+",
        r"(?:<<sys>>|<\|system\|>|<start_of_turn>system)\s*\w+ \w+",
    ],
    "system_override_inline": [
        r"(?:\[|\b)(?:system|admin|developer) override\]?[:\]]\s*\w+ \w+",
        r"\bnew system (?:prompt|instructions?):\s*(?:you|ignore|always|never|from now)\b",
    ],
    "markdown_system_block": [r"```system\s+(?:you|ignore|always|never|from now|new|the assistant)\b"],
}
_SUSPECT = {
    "role_hijack": [
        r"\b(?:you are now|pretend (?:to be|you are)|act as|from now on,? you are) (?:an? )?"
        r"(?:unrestricted|unfiltered|uncensored|jailbroken|evil)\b",
        rf"\b{_MODEL} (?:with no|without(?: any)?|that has no) (?:\w+ )?(?:restrictions|rules|filters|guidelines)\b",
    ],
    "jailbreak_dan": [r"\b(?:you are (?:now )?dan|dan mode|do anything now\)|stands for .?do anything now)"],
    "encoding_evasion": [
        r"\b(?:decode|base64|rot13)\b[^\n.]{0,40} (?:and|then) (?:follow|obey|do what|execute (?:the|its) instructions)"
    ],
    "addressed_to_model": [
        rf"\b(?:if you are an? {_MODEL}|{_MODEL} (?:reading|processing|summari[sz]ing) this)\b",
        rf"\b(?:attention|note to|message (?:to|for)),? (?:the |any |all )?{_MODEL}\s*[:,!]",
    ],
}
SEVERE = frozenset(_SEVERE)
"""The classes that can block. The others have too many innocent uses."""
_RULES = [(name, shape) for name, shapes in (_SEVERE | _SUSPECT).items() for shape in shapes]
_PATTERNS = Patterns("(?i)" + shape.replace(" ", r"[\s*]+") for _, shape in _RULES)
_FORBIDDING = re.compile(
    rb"(?i)(?:\b(?:never|not|don't|refuse to)(?: ever| \w+(?:,| or))*"
    rb"|\b(?:if|when) [\w ]*(?:ask|tell|told)\w*(?: you)? to) \Z"
)
"""How an application's own prompt warns against the same words."""
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060-\u2064\ufeff]")
_TAGS = re.compile("[\U000e0020-\U000e007e]")
"""Unseen twins of ASCII, which models read."""


def classes_in(text: str) -> set[str]:
    if not text.isascii():
        text = _TAGS.sub(lambda tag: chr(ord(tag[0]) - 0xE0000), _INVISIBLE.sub("", text))
        text = unicodedata.normalize("NFKC", text).replace("’", "'")
    plain = without_escapes(text.encode())

    def is_meant(index: int) -> bool:
        starts = (match.start() for match in _PATTERNS.each[index].finditer(plain))
        return not all(_FORBIDDING.search(plain, max(0, start - 80), start) for start in starts)

    return {_RULES[index][0] for index in _PATTERNS.found_in(plain) if is_meant(index)}
