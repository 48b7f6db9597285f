"""What the tools, routes and commands of gamification call."""

from actors import Child
from eventlog import EventLog, Projection
from omniroute.access.keys import Keys
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.context.outside import Outside

EVENTS: tuple[type, ...] = ()
PROJECTIONS: tuple[Projection, ...] = ()


class Game:
    def __init__(self, log: EventLog, keys: Keys, vault: Vault, outside: Outside, clock: Clock, own_port: int) -> None:
        self.children: list[Child] = []
