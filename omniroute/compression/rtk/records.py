"""Folds the long arrays of like records in a JSON reply. The result is JSON still."""

import re
from collections import Counter
from decimal import Decimal
from typing import Any

import msgspec

from omniroute.compression.failures import failing

LEAST_ROWS = 20
LEAST_ROWS_TO_DROP = 50
"""In a shorter list each row is likely to be wanted."""
FIRST_ROWS = 2
FEW_VALUES = 8
_START = re.compile(r"\n[\[{]")
_TROUBLE = re.compile(r"err|fail|warn|exception|exit|restart|retries|problem", re.IGNORECASE)
_PLACE = re.compile(r"line|file|column", re.IGNORECASE)
_STATUS = re.compile(r"status|code", re.IGNORECASE)
_GOOD = re.compile(r"\bok\b|success|pass|healthy|ready|valid", re.IGNORECASE)
_NO_DIGITS = str.maketrans("", "", "0123456789abcdefABCDEF")
_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def fold_json(text: str, *, every_row: bool) -> str | None:
    """`None` unless the text is JSON, with at most some lines before and after it."""
    start, end = _START.search(text), max(text.rfind("}"), text.rfind("]")) + 1
    try:
        value = _DECODER.decode(text[start.start() : end]) if start else None
    except (msgspec.DecodeError, RecursionError):
        return None
    if start is None or not isinstance(value, dict | list):
        return None
    folded = msgspec.json.format(_ENCODER.encode(_folded(value, every_row)), indent=0).decode()
    return f"{text[: start.start()]}\n{folded}{text[end:]}"


def _folded(value: Any, every_row: bool) -> Any:
    if isinstance(value, dict):
        return {name: _folded(inner, every_row) for name, inner in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) < LEAST_ROWS or not all(isinstance(row, dict) for row in value):
        return [_folded(inner, every_row) for inner in value]
    survey = _Survey()
    survey.column("", list(range(len(value))), value)
    kept = survey.odd | set(range(FIRST_ROWS))
    if len(kept) > len(value) * 0.8:
        return value
    if every_row or survey.has_words or len(value) < LEAST_ROWS_TO_DROP:
        layout, _ = _flat(value[0])
        flat = [_flat(row) for row in value]
        rows = [value[index] if index in kept or own != layout else cells for index, (own, cells) in enumerate(flat)]
        return [
            f"[rtk: a row that is an array has these fields: {', '.join('.'.join(path) for path in layout)}]",
            *rows,
        ]
    note = f"[rtk folded {len(value) - len(kept)} ordinary rows. All {len(value)}: {'; '.join(survey.totals)}]"
    return [*(value[index] for index in sorted(kept)), note]


def _flat(row: dict[str, Any]) -> tuple[list[tuple[str, ...]], list[Any]]:
    """The paths of a record's fields, and their values."""
    paths: list[tuple[str, ...]] = []
    cells = []
    for name, value in row.items():
        inner, own = _flat(value) if isinstance(value, dict) and value else ([()], [value])
        paths += [(name, *path) for path in inner]
        cells += own
    return paths, cells


class _Survey:
    """Finds the rows that stand out, column by column."""

    def __init__(self) -> None:
        self.odd: set[int] = set()
        self.totals: list[str] = []
        self.has_words = False
        """Rows name places, or differ in more than numbers, ids and a few labels, so none of them repeats another."""

    def column(self, path: str, rows: list[int], values: list[Any]) -> None:
        kinds, name = Counter(map(type, values)), path.rpartition(".")[2]
        if _TROUBLE.search(name):
            self.odd.update(
                row for row, value in zip(rows, values, strict=True) if value and not isinstance(value, dict)
            )
        for kind, count in kinds.items():
            pairs = (
                [(row, value) for row, value in zip(rows, values, strict=True) if type(value) is kind]
                if len(kinds) > 1
                else None
            )
            own_rows, own = map(list, zip(*pairs, strict=True)) if pairs else (rows, values)
            if count <= len(values) // 10 and kind not in (int, Decimal):
                self.odd.update(own_rows)
            elif kind is dict:
                self._fields(path, own_rows, own)
            elif kind is list:
                owners = [row for row, items in zip(own_rows, own, strict=True) for _ in items]
                self.column(path, owners, [item for items in own for item in items])
            elif kind is not type(None):
                self._scalars(path, name, own_rows, own)

    def _fields(self, path: str, rows: list[int], values: list[dict[str, Any]]) -> None:
        counts = Counter([name for value in values for name in value])
        if rare := {name for name, count in counts.items() if count <= len(values) // 10}:
            self.odd.update(row for row, value in zip(rows, values, strict=True) if not rare.isdisjoint(value))
        for name in counts:
            if name not in rare:
                self.column(f"{path}.{name}".lstrip("."), rows, [value.get(name) for value in values])

    def _scalars(self, path: str, name: str, rows: list[int], values: list[Any]) -> None:
        counts, odd = Counter(values), set()
        distinct = list(counts)
        if isinstance(values[0], str):
            odd = {distinct[index] for index in failing([each.replace("\n", " ") for each in distinct])}
        elif isinstance(values[0], bool):
            odd = {False} if _GOOD.search(name) else set()
        elif _STATUS.search(name):
            odd = {each for each in distinct if 400 <= each < 600}
        if len(distinct) <= FEW_VALUES:
            odd |= {each for each, count in counts.items() if count <= len(values) // 20}
            self.totals.append(f"{path} " + ", ".join(f"{each} ×{count}" for each, count in counts.most_common()))
        elif not isinstance(values[0], str):
            self.totals.append(f"{path} {min(distinct)} to {max(distinct)}")
            self.has_words |= bool(_PLACE.match(name))
        elif len(set("\n".join(set(distinct) - odd).translate(_NO_DIGITS).split("\n"))) > FEW_VALUES:
            self.has_words = True
        else:
            self.totals.append(f"{path} has {len(distinct)} values")
        if odd:
            self.odd.update(row for row, value in zip(rows, values, strict=True) if value in odd)
