"""Whether a copy of the data folder is one that this version could run on. No daemon may be using it."""

import sqlite3
from contextlib import closing

import trio

from eventlog import EventLog, SqliteStore, schema
from omniroute.base.clock import system_clock
from omniroute.base.folder import Folder
from omniroute.cli.doctor import machine
from omniroute.context import corpus_index, memory
from omniroute.daemon import CODEC


def first_problem(folder: Folder) -> str | None:
    """Nothing is migrated, so the version that wrote an older store can still read the copy."""
    formats = {
        folder.store: len(schema.MIGRATIONS),
        folder.memories: len(memory.MIGRATIONS),
        folder.corpus: len(corpus_index.MIGRATIONS),
    }
    reads_events = False
    for path in filter(lambda each: each.exists(), formats):
        try:
            with closing(sqlite3.connect(path)) as connection:
                (found,) = connection.execute("PRAGMA user_version").fetchone()
                if found > formats[path]:
                    return f"{path} is from a newer version. Upgrade OmniRoute."
                if path == folder.store and not found:
                    return f"{path} holds no log."
                if path == folder.store and found == formats[path]:
                    reads_events = True  # Which checks the file too.
                elif connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                    return f"{path} is damaged."
        except sqlite3.Error as error:
            return f"{path}: {error}."
    for finding in machine.store(folder, every_page=False):
        if finding.level == "broken":
            return finding.message
    if reads_events:
        with closing(SqliteStore(folder.store)) as store:
            if problems := trio.run(EventLog(store, CODEC, (), system_clock).verify).problems:
                return f"{folder.store}: {problems[0]}."
    return None
