"""What each event of the set-up changed, found by comparing it with the one before it on the same topic."""

from collections.abc import Mapping
from functools import partial
from heapq import nlargest
from typing import Any

from attrs import frozen

from eventlog import EventLog, Record, Row
from omniroute.base.keeper import Keeper
from omniroute.setup.document import Table
from omniroute.setup.sections import SECTIONS, Change, View, changes_between, is_secret, view_of
from omniroute.setup.tables import Path, differences, dotted, leaves

_WHOLE_STATE = "compression"
"""The stream in which each event holds all there is."""


@frozen
class Step:
    record: Record[Any]
    changes: list[Change]

    def describe(self) -> Table:
        """Making a compression combo the default changes another too. The two are one step."""
        main, *others = sorted((each.describe() for each in self.changes), key=lambda it: it["action"] == "changed")
        also = [field | {"name": f"{it['subject']}: {field['name']}"} for it in others for field in it["fields"]]
        return main | {"fields": main["fields"] + also}


@frozen
class History:
    _log: EventLog
    _keepers: Mapping[str, Keeper[Any]]

    async def before(self, position: int, limit: int) -> tuple[list[Step], int | None]:
        """Newest first, and where the next page begins. An event that changed nothing is no step."""
        steps: list[Step] = []
        while True:
            rows = await self._log.in_reader(partial(self._newest, position - 1, limit - len(steps) + 1))
            taken = rows[: limit - len(steps)]
            steps += await self._steps(taken)
            if len(taken) == len(rows):
                return steps, None
            position = taken[-1].position
            if len(steps) == limit:
                return steps, position

    def _newest(self, upto: int, limit: int) -> list[Row]:
        read = partial(self._log.store.read, upto=upto, limit=limit, newest_first=True)
        return nlargest(limit, (row for stream in self._keepers for row in read(stream=stream)))

    async def _steps(self, rows: list[Row]) -> list[Step]:
        store, decode = self._log.store, self._log.codec.decode

        def read(row: Row) -> tuple[str, Record[Any], Any]:
            """With as much of the state before it as it can have changed."""
            fold, earlier = self._keepers[row.shape.stream].fold, []
            if row.topic is not None or row.shape.stream == _WHOLE_STATE:
                earlier = store.read(
                    stream=row.shape.stream, topic=row.topic, upto=row.position - 1, limit=1, newest_first=True
                )
            if earlier:
                return row.shape.stream, decode(row), fold.step(fold.initial, decode(earlier[0]).event)
            return row.shape.stream, decode(row), fold.initial

        steps = []
        for stream, record, old in await self._log.in_reader(lambda: list(map(read, rows))):
            new = self._keepers[stream].fold.step(old, record.event)
            if changes := changes_between(view_of({stream: old}), view_of({stream: new})):
                steps.append(Step(record, changes))
        return steps


def why_no_undo(step: Step, items: Mapping[str, Mapping[str, Any]]) -> str | None:
    """`items` is what each section holds now."""
    for change in step.changes:
        section, subject = SECTIONS[change.section], change.subject
        item = items[change.section].get(change.id)
        now = None if item is None else section.entry(item)
        if now is None and change.new is not None:
            return f"The {subject} has been removed since."
        for path, old, new in differences(change.old, change.new):
            if any(is_secret(*leaf) for leaf in leaves(old, path).items()):
                return f"It would need a secret of the {subject} that has been erased."
            if not _holds(now, path, new):
                what = f"{dotted(*path).removesuffix('Env')} of the {subject}" if path else subject
                return f"The {what} has been {'added again' if change.new is None else 'changed'} since."
        name = (change.old or {}).get("name")
        takes_a_name = section.unique_names and name not in (None, (change.new or {}).get("name"))
        if takes_a_name and any(each.name == name for each in items[change.section].values()):
            return f"Another {section.noun} has been named {name} since."
    return None


def _holds(value: Any, path: Path, expected: Any) -> bool:
    for name in path:
        if not isinstance(value, dict):
            return False
        value = value.get(name)
    return bool(value == expected)


def undo_in(view: View, step: Step) -> None:
    for change in step.changes:
        for path, old, _ in differences(change.old, change.new):
            holder: Any = view[change.section]
            *outer, name = (change.id, *path)
            for each in outer:
                holder = holder[each]
            if old is None:
                del holder[name]
            else:
                holder[name] = old
