"""Finds personal data and keys in text. A shape names a candidate; its checksum and its neighbours decide."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from ipaddress import ip_address
from itertools import cycle
from typing import NamedTuple

from omniroute.gateway.guardrails.patterns import Patterns, without_escapes

CONTEXT = 40
"""How far before a candidate its label may stand."""


class _Candidate(NamedTuple):
    before: bytes
    text: bytes
    after: bytes

    @property
    def digits(self) -> str:
        return self.text.translate(None, b" .-/()+").decode()

    @property
    def stands_alone(self) -> bool:
        """It is no piece of a longer number, id or version."""
        return not (_JOINED_BEFORE.search(self.before[-2:]) or _JOINED_AFTER.match(self.after))

    def follows(self, label: bytes) -> bool:
        return bool(re.search(rb"(?i)(?:%b)[^\n\d]{0,16}\Z" % label, self.before))


_JOINED_BEFORE = re.compile(rb"(?:\d[.:]|\w-)\Z")
_JOINED_AFTER = re.compile(rb"\.\d|-\w")
_DOMAIN_END = re.compile(
    rb"(?i)\.(?:(?!js|ts)[a-z]{2}|com|org|net|edu|gov|mil|int|info|biz|name|pro|app|dev|xyz|tech|online|site|store|shop"
    rb"|cloud|email|mail|blog|club|agency|studio|design|health|law|museum|travel|asia|cat|eus|company|digital)\Z"
)
_NOBODY = re.compile(rb"(?i)(?:git|hg|no-?reply)@|.*@\dx\.")
_IN_A_URL = re.compile(rb"://(?:[^\s/@]*:)?\Z")
_ISSUER = re.compile(r"(?:4\d|5[0-8]|2[2-7]|35|6\d)\d{14}|3[47]\d{13}|3[068]\d{12}")
_VERSION = re.compile(rb"(?i)(?:(?:version|release|build|firmware|section|\boid|\bver)\W{0,6}|[=~<>]= ?|[a-z]/)\Z")
_JSON_VALUE = re.compile(rb'":\s*\Z')
_PHONE_LABEL = rb"phone|\btel\b|mobile|\bcell\b|\bfax|whatsapp|call me|celular|telefon"


def _is_email(found: _Candidate) -> bool:
    remote_path = re.match(rb":[\w/~]", found.after) and found.follows(rb"scp |rsync |clone |remote|origin|url")
    is_login = remote_path or _IN_A_URL.search(found.before)
    return (
        len(found.text) < 255 and bool(_DOMAIN_END.search(found.text)) and not (is_login or _NOBODY.match(found.text))
    )


def _is_card(found: _Candidate) -> bool:
    if not _ISSUER.fullmatch(found.digits):
        return False
    doubled = (int(digit) * factor for digit, factor in zip(reversed(found.digits), cycle((1, 2))))
    return sum(each // 10 + each % 10 for each in doubled) % 10 == 0 and found.stands_alone


def _is_tax_id(label: bytes, top_weight: int) -> Callable[[_Candidate], bool]:
    """Brazil's two end in two check digits, modulo 11. Bare digits pass by chance, so they need a label."""

    def check(digits: str) -> str:
        weighted = zip(reversed(digits), cycle(range(2, top_weight + 1)))
        return str(sum(int(digit) * weight for digit, weight in weighted) * 10 % 11 % 10)

    def holds(found: _Candidate) -> bool:
        if found.text.isdigit() and not found.follows(label):
            return False
        digits = found.digits
        return len(set(digits)) > 1 and digits[-2:] == check(digits[:-2]) + check(digits[:-1])

    return holds


def _is_iban(found: _Candidate) -> bool:
    packed = found.digits
    return len(packed) >= 15 and int("".join(str(int(each, 36)) for each in packed[4:] + packed[:4])) % 97 == 1


def _is_ssn(found: _Candidate) -> bool:
    unissued = re.match(r"000|666|9|...00|.....0000", found.digits)
    return not unissued and found.stands_alone and (b"-" in found.text or found.follows(rb"ssn|social security"))


def _is_international(found: _Candidate) -> bool:
    is_sum = re.search(rb"[\w)\]+/]\Z", found.before) or re.fullmatch(rb"\+\d+\.\d+", found.text)
    return 10 <= len(found.digits) <= 15 and not is_sum and found.stands_alone


def _is_labelled_phone(found: _Candidate) -> bool:
    is_date = re.match(rb"\d{4}-\d\d-\d\d", found.text)
    return found.follows(_PHONE_LABEL) and 9 <= len(found.digits) <= 12 and found.stands_alone and not is_date


def _is_public(found: _Candidate) -> bool:
    try:
        address = ip_address(found.text.decode())
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


def _is_ipv4(found: _Candidate) -> bool:
    """Versions and section numbers are mostly small numbers."""
    parts = [int(part) for part in found.text.split(b".")]
    looks_it = sum(part > 20 for part in parts) > 1 and parts[-1] and not _VERSION.search(found.before)
    return bool(looks_it) and found.stands_alone and _is_public(found)


def _is_key(found: _Candidate) -> bool:
    return bool(re.search(rb"\d", found.text[4:])) and len(set(found.text)) > 12


_RULES: list[tuple[str, str, Callable[[_Candidate], bool]]] = [
    ("email", r"[\wÀ-ɏ][\wÀ-ɏ.%+-]*@(?:[A-Za-z0-9-]+\.)+[A-Za-z]{2,}\b", _is_email),
    ("card", r"\b[2-6]\d{3}(?:\d{10,12}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{4,5})\b", _is_card),
    ("cpf", r"\b(?:\d{3}\.\d{3}\.\d{3}-\d\d|\d{11})\b", _is_tax_id(b"cpf", 11)),
    ("cnpj", r"\b(?:\d\d\.\d{3}\.\d{3}/\d{4}-\d\d|\d{14})\b", _is_tax_id(b"cnpj", 9)),
    ("iban", r"\b[A-Z]{2}\d\d(?:[A-Z0-9]{11,30}|(?: [A-Z0-9]{4}){2,7}(?: \d{1,3})?)\b", _is_iban),
    ("ssn", r"\b(?:\d{3}[ -]\d\d[ -]\d{4}|\d{9})\b", _is_ssn),
    ("phone", r"\+[1-9]\d{0,14}(?: ?\(\d{1,4}\) ?\d{1,8})?(?:[ .-]\d{1,10}){0,5}\b", _is_international),
    (
        "phone",
        r"(?:(?:\([2-9]\d\d\) ?|\b(?:1-)?[2-9]\d\d-)[2-9]\d\d-|\b[2-9]\d\d\.[2-9]\d\d\.|\([1-9]{2}\) ?9?\d{4}-)\d{4}\b",
        lambda found: found.stands_alone,
    ),
    ("phone", r"\b(?:\d{9,12}|\d{2,5}[ .-]\d{6,8}|\d{2,5}(?:[ .-]\d{2,5}){2,4})\b", _is_labelled_phone),
    ("ip", r"\b\d{1,3}(?:\.\d{1,3}){3}\b", _is_ipv4),
    ("ip", r"\b2[0-9a-fA-F]{3}(?:::?[0-9a-fA-F]{1,4}){2,7}\b", _is_public),
    ("aws_key", r"\bA[KS]IA[A-Z0-9]{16}\b", lambda found: True),
    ("api_key", r"\b(?:sk-|[sr]k_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|gsk_|hf_)[\w-]{24,}", _is_key),
]
_PATTERNS = Patterns(shape for _, shape, _ in _RULES)


def _spans(text: bytes, rules: list[int], start: int) -> Iterator[tuple[int, int, str]]:
    for index in rules:
        (kind, _, holds), at = _RULES[index], start
        while match := _PATTERNS.each[index].search(text, at):
            begin, at = match.span()
            if holds(_Candidate(text[max(0, begin - CONTEXT) : begin], text[begin:at], text[at : at + 2])):
                yield begin, at, kind
            elif kind == "card":  # Its first group may be a year or a count that stands before the card.
                at = begin + 4


def mask(text: str, counts: Counter[str], before: str = "") -> str:
    """`before` is the text that led up to it, which is read but not masked."""
    data, done = (before + text).encode(), len(before.encode())
    if not (rules := _PATTERNS.found_in(plain := without_escapes(data))):
        return text
    pieces = []
    for begin, end, kind in sorted(_spans(plain, rules, done), key=lambda span: (span[0], -span[1])):
        if begin >= done:
            counts[kind] += 1
            mark = b"[%b_REDACTED]" % kind.upper().encode()
            is_number = data[begin:end].isdigit() and _JSON_VALUE.search(data[max(0, begin - CONTEXT) : begin])
            pieces += [data[done:begin], b'"%b"' % mark if is_number else mark]
        done = max(done, end)
    return b"".join([*pieces, data[done:]]).decode() if pieces else text


_UP_TO_LAST_BREAK = re.compile(r"(?s).*(?:[^ -~À-ɏ]|(?<![0-9)])(?<![A-Z0-9]{4}) )")


class Masker:
    """Masks a text that comes in pieces as `mask` would the whole, by holding back what a find could still span."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._before = ""
        self._latest = ""
        self._held: list[str] = []

    def feed(self, piece: str) -> str:
        seen, self._latest = self._latest, (self._latest + piece)[-4:]
        if not (found := _UP_TO_LAST_BREAK.match(seen + piece, len(seen))):
            self._held.append(piece)
            return ""
        cut = found.end() - len(seen)
        ready, self._held = self.close(piece[:cut]), [piece[cut:]]
        return ready

    def close(self, piece: str = "") -> str:
        text, before, self._held = "".join([*self._held, piece]), self._before, []
        self._before = (before + text)[-2 * CONTEXT :]
        return mask(text, self._counts, before)
