"""Each page of the dashboard, over a log of a million events."""

import re
from contextlib import closing

from tests.support.dashboard import PAGES

from .history_workloads import median_ms, million_events
from .http_client import Connection
from .results import Result

PARTS = ("overview", *(page[1:] for page in PAGES[1:]), "one request", "one provider", "one combo")


def pages(product):
    request_id = next(million_events(product))
    link = re.search("/dashboard.*", product.cli("dashboard", "--no-open"))[0]
    with closing(Connection(product.port)) as connection:
        cookie = {"Cookie": connection.request("GET", link).headers["set-cookie"].partition(";")[0]}

        def time_ms(path):
            return median_ms(lambda: connection.request("GET", f"/dashboard{path}", b"", cookie).require(200), 15)

        return [Result(time_ms(path)) for path in (*PAGES, f"/requests/{request_id}", "/providers/p0", "/combos/three")]
