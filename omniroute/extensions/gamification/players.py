"""Whom a key id or name stands for, and who may name it."""

from attrs import frozen

from omniroute.access.callers import OWNER, Caller
from omniroute.access.keys import Keys
from omniroute.base.errors import Refusal, not_found, quoted


@frozen
class Players:
    _keys: Keys

    def names(self) -> dict[str, str]:
        return {OWNER.id: OWNER.id} | {key.caller.id: key.name for key in self._keys.state.by_digest.values()}

    def viewed(self, caller: Caller, named: str | None) -> str:
        """A removed key keeps its record, so an unknown id stands for itself."""
        if not named or self._is_self(caller, named):
            return caller.id
        if not caller.sees_everyone:
            raise Refusal(403, "AUTH_SCOPE", f"You may see only your own key, {caller.id}. Leave apiKeyId out.")
        names = self.names()
        return named if named in names or named not in names.values() else self._keys.state.require(named).caller.id

    def acting(self, caller: Caller, named: str | None) -> str:
        if not named or self._is_self(caller, named):
            return caller.id
        if not caller.is_owner:
            raise Refusal(403, "AUTH_SCOPE", f"Only the owner may act for another key. Yours is {caller.id}.")
        return self.existing(caller, named)

    def existing(self, caller: Caller, named: str) -> str:
        """Other keys' names are known only to those who may list keys."""
        if named in self.names():
            return named
        if not caller.sees_everyone:
            raise not_found(f"No key has the id {quoted(named)}.")
        return self._keys.state.require(named).caller.id

    def _is_self(self, caller: Caller, named: str) -> bool:
        names = self.names()
        return named == caller.id or (not caller.sees_everyone and named not in names and named == names.get(caller.id))
