"""Which plugins are installed, and which of them are meant to run."""

from collections.abc import Mapping
from typing import Literal

from attrs import Factory, frozen

from eventlog import Fold, event
from omniroute.base.keeper import without
from omniroute.extensions.plugins.manifest import Manifest


@frozen
class Plugin:
    manifest: Manifest
    sha256: str
    installed_ms: int
    status: Literal["installed", "active", "inactive"] = "installed"
    activated_ms: int | None = None
    config_id: str | None = None
    """Settings may hold secrets, so they are sealed."""
    hidden: tuple[str, ...] = ()
    """The settings that any version has called secret, so that a later one cannot show them."""

    @property
    def name(self) -> str:
        return self.manifest.name


@frozen
class Installed:
    plugins: Mapping[str, Plugin] = Factory(dict)


@event("plugins", "set")
@frozen
class PluginSet:
    name: str
    plugin: Plugin | None
    by: str


EVENTS = (PluginSet,)


def _fold(installed: Installed, changed: PluginSet) -> Installed:
    others = without(installed.plugins, changed.name)
    return Installed({**others, changed.name: changed.plugin} if changed.plugin else others)


FOLD = Fold("plugins", Installed(), _fold)
