"""Makes the extensions."""

from collections.abc import Mapping
from pathlib import Path

from eventlog import EventLog
from omniroute.access.keys import Keys
from omniroute.access.vault import Vault
from omniroute.base.clock import Clock
from omniroute.base.folder import Folder
from omniroute.context.hub import SourceHub
from omniroute.extensions import approvals
from omniroute.extensions.cloud import agents
from omniroute.extensions.gamification import game
from omniroute.extensions.github.skills import GitHubSkills
from omniroute.gateway.hooks import NoHooks

EVENTS = (*approvals.EVENTS, *agents.EVENTS, *game.EVENTS)
PROJECTIONS = game.PROJECTIONS


class Extensions:
    def __init__(
        self,
        folder: Folder,
        log: EventLog,
        vault: Vault,
        keys: Keys,
        hub: SourceHub,
        environ: Mapping[str, str],
        clock: Clock,
        port: int,
    ) -> None:
        self.approvals = approvals.Approvals(log, clock)
        self.game = game.Game(log, keys, vault, hub.outside, clock, port)
        self.cloud = agents.CloudAgents(log, hub, vault, clock)
        github = GitHubSkills(hub, self.approvals, folder.staging, Path(environ.get("HOME") or Path.home()))
        self.hooks = NoHooks()
        self.for_tools = (self.game, github)
        self.children = [self.approvals.child, *self.game.children, *self.cloud.children]
