"""What the routes and commands of cloud agents call."""

from actors import Child
from eventlog import EventLog
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.context.hub import SourceHub

EVENTS: tuple[type, ...] = ()


class CloudAgents:
    def __init__(self, log: EventLog, hub: SourceHub, vault: Vault, clock: Clock) -> None:
        self.children: list[Child] = []
