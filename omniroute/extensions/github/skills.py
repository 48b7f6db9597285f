"""What the GitHub skill tools call."""

from pathlib import Path

from omniroute.context.hub import SourceHub
from omniroute.extensions.approvals import Approvals


class GitHubSkills:
    def __init__(self, hub: SourceHub, approvals: Approvals, staging: Path, home: Path) -> None:
        pass
