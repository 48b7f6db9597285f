"""Search by words, in any script, over the FTS5 table `words`."""

import re
import unicodedata
from collections import Counter

from omniroute.context.database import Connection

Span = tuple[int, int]
"""The first and last row id that a search may see."""
EVERY_ROW = (0, 2**63 - 1)
MAX_TERMS = 32
COMMON_FROM_ROWS = 1000
"""Scoring costs time for each row that has a word, and a word in so many tells little."""
MOST_SCORED_ROWS = 2000
MOST_COMMON_TERMS = 4
SCHEMA = (
    """CREATE VIRTUAL TABLE words USING fts5(
        title, body, respelt, tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'")""",
    "CREATE TABLE unembedded (id INTEGER PRIMARY KEY)",
    "CREATE TABLE vectors (id INTEGER, part INTEGER, vector BLOB, PRIMARY KEY (id, part))",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value)",
)
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_TERM = re.compile(rf"([{_UNSPACED}]+)|([^\s{_UNSPACED}]+)")
_PARTING = "\x1f"
_PLAIN_LETTERS = str.maketrans("łøđħıёάέήίόύώ", "lodhiеαεηιουω") | str.maketrans(
    {"ß": "ss", "ς": "σ", "æ": "ae", "œ": "oe"}
)
_LANGUAGE = re.compile(r"\b(?:c\+\+|[cf]#)")
_SPELT_OTHERWISE = re.compile("[ßςłøđħıёάέήίόύώæœ]|c\\+\\+|[cf]#")
_FILLER = frozenset(
    re.findall(
        r"\w+",
        "a an and are as at be by can did do does for from had has have how i if in is it its me my of on or our "
        "so that the their there they this to us was we were what when where which who why will with would you your",
    )
)
_IN_SPAN = "FROM words WHERE words MATCH ? AND rowid BETWEEN ? AND ?"


def put(connection: Connection, id: int, title: str, body: str) -> None:
    row = id, _parted(title), _parted(body), _parted(_respelt_words(f"{title} {body}"))
    connection.execute("INSERT INTO words (rowid, title, body, respelt) VALUES (?, ?, ?, ?)", row)
    connection.execute("INSERT INTO unembedded VALUES (?)", (id,))


def remove(connection: Connection, ids: list[int]) -> None:
    for table, column in (("words", "rowid"), ("unembedded", "id"), ("vectors", "id")):
        connection.executemany(f"DELETE FROM {table} WHERE {column} = ?", [(id,) for id in ids])


def text_of(connection: Connection, id: int) -> tuple[str, str] | None:
    row = connection.execute("SELECT title, body FROM words WHERE rowid = ?", (id,)).fetchone()
    return row and (row[0].replace(_PARTING, ""), row[1].replace(_PARTING, ""))


def fact(connection: Connection, name: str) -> object:
    return next((value for (value,) in connection.execute("SELECT value FROM facts WHERE name = ?", (name,))), None)


def set_fact(connection: Connection, name: str, value: object) -> None:
    connection.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (name, value))


def terms(query: str) -> list[str]:
    """Where a script has no spaces, each pair of characters stands for a word."""
    found = []
    for run, word in _TERM.findall(respelt(query)):
        found += [run[at : at + 2] for at in range(max(1, len(run) - 1))] if run else [_trimmed(word)]
    unique = [term for term in dict.fromkeys(found) if term]
    return ([term for term in unique if term not in _FILLER] or unique)[:MAX_TERMS]


def with_any(connection: Connection, wanted: list[str], span: Span) -> list[int]:
    """Best first: by BM25 over the rarer words, with a little more for each common one."""
    phrases = list(map(_phrase, wanted))
    counting = f"SELECT count(*) FROM (SELECT 1 {_IN_SPAN} LIMIT {COMMON_FROM_ROWS})"
    counts = {phrase: connection.execute(counting, (phrase, *span)).fetchone()[0] for phrase in phrases}
    rare, common, scored_rows = list[str](), list[str](), 0
    for phrase in sorted(filter(counts.get, phrases), key=counts.__getitem__):
        scored_rows += counts[phrase]
        (rare if counts[phrase] < COMMON_FROM_ROWS and scored_rows <= MOST_SCORED_ROWS else common).append(phrase)
    any_rare, scores = " OR ".join(rare), Counter[int]()
    if rare:
        scores.update(dict(connection.execute(f"SELECT rowid, -bm25(words, 2) {_IN_SPAN}", (any_rare, *span))))
        for phrase in common[:MOST_COMMON_TERMS]:
            having = connection.execute(f"SELECT rowid, 2 {_IN_SPAN}", (f"({any_rare}) AND {phrase}", *span))
            scores.update(dict(having))
    ranked = sorted(scores, key=lambda id: (scores[id], id), reverse=True)
    for joint in (" AND ", " OR ") if common and len(ranked) < 100 else ():
        newest = f"SELECT rowid {_IN_SPAN} ORDER BY rowid DESC LIMIT 100"
        ranked += [id for (id,) in connection.execute(newest, (joint.join(common[:MOST_COMMON_TERMS]), *span))]
    return list(dict.fromkeys(ranked))


def with_all(connection: Connection, wanted: list[str], most: int) -> list[int]:
    """Best first, by BM25. If few rows have the words, those follow whose words begin so."""
    ranked: list[int] = []
    best = f"""SELECT rowid FROM (SELECT rowid, bm25(words, 2) AS score {_IN_SPAN} LIMIT {MOST_SCORED_ROWS})
               ORDER BY score, rowid LIMIT {most}"""
    for ending in ("", "*"):
        if wanted and len(ranked) < most:
            query = " AND ".join(_phrase(term) + ending * (len(term) > 2) for term in wanted)
            ranked += [id for (id,) in connection.execute(best, (query, *EVERY_ROW))]
    return list(dict.fromkeys(ranked))


def respelt(text: str) -> str:
    """What FTS5 does not fold by itself: letters such as ß and ł, and the signs that tell C++ from C#."""
    plain = unicodedata.normalize("NFC", text).lower().translate(_PLAIN_LETTERS)
    return _LANGUAGE.sub(lambda name: name[0].replace("++", "plusplus").replace("#", "sharp"), plain)


def _respelt_words(text: str) -> str:
    if text.isascii() and "++" not in text and "#" not in text:
        return ""
    lowered = unicodedata.normalize("NFC", text).lower()
    if not _SPELT_OTHERWISE.search(lowered):
        return ""
    return " ".join(respelt(word) for word in lowered.split() if _SPELT_OTHERWISE.search(word))


def _parted(text: str) -> str:
    """FTS5 would take a whole Chinese sentence for one word."""
    if text.isascii():
        return text
    return _UNSPACED_RUN.sub(lambda run: _PARTING.join(["", *run[0], ""]), unicodedata.normalize("NFC", text))


def _trimmed(word: str) -> str:
    letters = [at for at, character in enumerate(word) if unicodedata.category(character)[0] in "LNM"]
    return re.sub(r"['’]s$", "", word[letters[0] : letters[-1] + 1]) if letters else ""


def _phrase(term: str) -> str:
    return '"' + _parted(term).replace('"', '""').replace("\0", " ") + '"'
