"""Secrets: encrypted beside the log, never in it, and scrubbed from any text that leaves."""

import hashlib
import hmac
import re
import secrets
from base64 import b64encode
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote, unquote

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from eventlog import SideWrite, Store
from omniroute.base.folder import StartupError, write_private

_PREFIX = "secret/"
_NONCE_BYTES = 12
_SHORTEST_SCRUBBED = 6
"""Shorter values are placeholders for keyless servers, and scrubbing them would mangle ordinary words."""
_LOGIN = re.compile(r"\w+://([^/:]*:([^/]*))@")


@lru_cache(maxsize=4096)
def _spellings(secret: str) -> frozenset[str]:
    """How a service may quote it: as it is, or as it stood in a URL, in JSON or in a Basic header."""
    login = _LOGIN.match(secret)
    parts = [secret, *([login[2], unquote(login[2]), unquote(login[1])] if login else [])]
    return frozenset(
        spelling
        for part in parts
        if len(part) >= _SHORTEST_SCRUBBED
        for spelling in (
            part,
            quote(part),
            quote(part, safe=""),
            part.replace("/", "\\/"),
            b64encode(part.encode()).decode(),
        )
    )


class Vault:
    def __init__(self, key_path: Path, store: Store) -> None:
        sealed = store.side_values(_PREFIX)
        if not sealed and not key_path.exists():
            write_private(key_path, secrets.token_hex(32).encode() + b"\n", sync=True)
        try:
            key = bytes.fromhex(key_path.read_text(encoding="utf-8-sig"))
            self._cipher = AESGCM(key)
            self._known = {
                name: self._cipher.decrypt(value[:_NONCE_BYTES], value[_NONCE_BYTES:], name.encode()).decode()
                for name, value in sealed.items()
            }
        except (OSError, ValueError, InvalidTag):
            raise StartupError(
                f"{key_path} is missing, or is not the key that the stored secrets were encrypted with. "
                "Restore it from your backup of the data folder. Nothing was changed."
            ) from None
        self._hash_key = hmac.digest(key, b"keyed hashes", "sha256")

    def seal(self, secret: str) -> SideWrite:
        """The write that stores a secret. Its key is the id that events refer to; an id never changes its value."""
        name, nonce = _PREFIX + secrets.token_hex(8), secrets.token_bytes(_NONCE_BYTES)
        self._known[name] = secret
        return SideWrite(name, nonce + self._cipher.encrypt(nonce, secret.encode(), name.encode()))

    def hold(self, name: str, secret: str) -> None:
        """Keep a secret for this run only."""
        self._known[name] = secret

    def forget(self, name: str) -> None:
        """For a secret that was sealed, and then not stored."""
        del self._known[name]

    def reveal(self, name: str) -> str:
        return self._known[name]

    def scrub(self, text: str) -> str:
        spellings = {each for secret in self._known.values() for each in _spellings(secret)}
        for spelling in sorted(spellings, key=len, reverse=True):
            text = text.replace(spelling, "[redacted]")
        return text

    def keyed_hash(self, content: bytes) -> str:
        """Lets equal content be recognised, but not guessed by someone who has only the log."""
        return hmac.digest(self._hash_key, content, "sha256").hex()

    def tag(self, content: bytes) -> int:
        """A short keyed hash, for where a rare collision does no harm."""
        return int.from_bytes(hashlib.blake2s(content, key=self._hash_key, digest_size=6).digest())
