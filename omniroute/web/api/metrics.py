"""Prometheus metrics."""

from quart import Blueprint

from eventlog import EventLog
from omniroute.gateway.vitals import Vitals
from omniroute.spend.reports import Reports


def routes(log: EventLog, vitals: Vitals, reports: Reports) -> Blueprint:
    return Blueprint("metrics", __name__)
