"""How a listener shows that it is this folder's daemon before it is sent the owner token."""

import hmac


def prove(owner_token: str, challenge: str, address: str, port: int) -> str:
    """Bound to the socket's own address, so a listener elsewhere cannot pass on the daemon's answer as its own."""
    message = f"omniroute daemon\n{address.removeprefix('::ffff:')}\n{port}\n{challenge}"
    return hmac.digest(owner_token.encode(), message.encode(), "sha256").hex()


def is_proof(proof: object, owner_token: str, challenge: str, address: str, port: int) -> bool:
    expected = prove(owner_token, challenge, address, port)
    return bool(owner_token) and hmac.compare_digest(ascii(proof), ascii(expected))
