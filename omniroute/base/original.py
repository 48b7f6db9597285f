"""Where the TypeScript OmniRoute keeps its data."""

import os
from collections.abc import Mapping
from pathlib import Path

DATABASE = "storage.sqlite"


def find_original(environ: Mapping[str, str]) -> Path | None:
    """Its database: in DATA_DIR, or else in the first of its usual folders that has one."""
    home = environ.get("HOME") or environ.get("USERPROFILE")
    usual = (
        (environ.get("DATA_DIR"), ""),
        (environ.get("APPDATA"), "omniroute"),
        (environ.get("XDG_CONFIG_HOME"), "omniroute"),
        (home, ".omniroute"),
    )
    paths = (Path(root, name, DATABASE).expanduser().absolute() for root, name in usual if root)
    # Unlike Path.is_file, this is False for a folder that we may not enter.
    return next(filter(os.path.isfile, paths), None)
