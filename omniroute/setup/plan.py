"""What turning a document into events has to hand, and the rules that all its sections share."""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from attrs import astuple, frozen

from omniroute.access import settings
from omniroute.access.callers import Caller
from omniroute.access.keys import Keys
from omniroute.access.vault import Vault
from omniroute.base import jsonio
from omniroute.base.errors import invalid
from omniroute.base.keeper import Draft, Keeper
from omniroute.compression.rtk.custom import CustomFilter
from omniroute.compression.settings import CompressionSettings
from omniroute.context.sources import Sources
from omniroute.gateway.guardrails import settings as guardrails
from omniroute.providers.registry import Providers
from omniroute.routing.combos import Combos
from omniroute.setup.document import VARIABLE, Table
from omniroute.setup.sections import SECTIONS
from omniroute.setup.tables import merged


@frozen
class Subjects:
    settings: settings.Settings
    providers: Providers
    combos: Combos
    keys: Keys
    compression: CompressionSettings
    guardrails: guardrails.GuardrailSettings
    sources: Sources

    @property
    def by_stream(self) -> dict[str, Keeper[Any]]:
        return {keeper.fold.stream: keeper for keeper in astuple(self, recurse=False)}


@frozen
class Plan:
    """Without `prune`, an entry is merged into the one that is there. With it, the entry is all there is."""

    subjects: Subjects
    draft: Draft
    vault: Vault
    secrets: Mapping[str, str]
    prune: bool
    caller: Caller
    now_ms: int
    filters: tuple[CustomFilter, ...]

    def wanted(self, section: str, old: Any, given: Any) -> Table:
        entry = jsonio.convert(given, dict[str, Any])
        return entry if self.prune or old is None else merged(SECTIONS[section].entry(old), entry)

    def lacking(self, present: Iterable[str], named: Container[str]) -> list[str]:
        return [name for name in present if self.prune and name not in named]

    def secret(self, field: str, variable: Any, stored_id: str | None, *, resealed: bool) -> str | None:
        """The secret to store, or `None` for the stored one. With `resealed`, it is stored anew even if it is the same.

        No error repeats the variable's name, since people put the secret itself there by mistake.
        """
        if variable != stored_id:  # Otherwise it was merged in from what is stored.
            if not (isinstance(variable, str) and VARIABLE.fullmatch(variable)):
                raise invalid(field, "must be the name of an environment variable, not the secret itself")
            if secret := self.secrets.get(variable, "").strip():
                return None if stored_id and not resealed and secret == self.vault.reveal(stored_id) else secret
        if not stored_id:
            raise invalid(field, "names a variable that is not set, or is empty, and no secret is stored for it")
        return None
