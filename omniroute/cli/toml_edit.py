"""Sets values in a TOML file, and leaves its comments and all else as they were."""

import tomllib
from collections.abc import Callable
from typing import Any

from omniroute.cli.client_settings import Values


def with_values(text: str, values: Values) -> str:
    """`None` removes a value. Raises `ValueError` rather than return a text that means anything else."""
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    plain = text.replace("\r\n", "\n")
    wanted = _edit(tomllib.loads(text), values, dict)
    # Among dotted keys, a table's heading would capture the lines below it. An inline table does not.
    for new_table in (tomlkit.table, tomlkit.inline_table):
        try:
            edited = tomlkit.dumps(_edit(tomlkit.parse(plain), values, new_table))
            if tomllib.loads(edited) == wanted:
                return edited.replace("\n", "\r\n" if "\r\n" in text else "\n")
        except (TOMLKitError, ValueError):
            continue
    raise ValueError("its layout would not survive. Leave out --write, and copy the settings in")


def _edit(document: Any, values: Values, new_table: Callable[[], Any]) -> Any:
    for (*tables, name), value in values.items():
        table = document
        for each in tables:
            if each not in table and value is not None:
                table[each] = new_table()
            if not isinstance(table := table.get(each, {}), dict):
                raise ValueError(f"{each} is not a table")
        if value is None:
            table.pop(name, None)
        elif table.get(name) != value:
            table[name] = value
    return document
