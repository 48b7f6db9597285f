import re
import tomllib
from importlib import import_module
from pathlib import Path

from tests.docs.reference import DOCS

CONSTANTS = tomllib.loads(Path(__file__).with_name("constants.toml").read_text(encoding="utf-8"))
SCALES = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}


def values(names):
    module = None
    for path in names.split():
        within, _, name = path.rpartition(".")
        module = import_module(f"omniroute.{within}") if within else module
        yield getattr(module, name) / (86_400_000 if name.endswith("_MS") else 1)  # The page gives those in days.


def figures(cell):
    found = re.findall(r"(\d[\d,]*) ?(.iB)?", cell)
    return [int(number.replace(",", "")) * SCALES.get(unit, 1) for number, unit in found]


def test_every_figure_in_the_tables_is_its_constant():
    rows = re.findall(r"^\| (?!Limit )(.+?) \| (.+?) \|", (DOCS / "limits.md").read_text(encoding="utf-8"), re.M)
    assert [(what, figures(cell)) for what, cell in rows] == [
        (what, list(values(names))) for what, names in CONSTANTS.items()
    ]
