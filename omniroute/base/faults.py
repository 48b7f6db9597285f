"""Turns whatever an operation raised into the refusal that its caller is shown."""

import logging

import trio

from actors import ActorCrashed, sole_error
from eventlog import DamagedEvent, StorageError
from omniroute.base.errors import Refusal
from omniroute.base.folder import RESTORE

logger = logging.getLogger(__name__)


def as_refusal(error: Exception) -> Refusal:
    match sole_error(error):
        case Refusal() as refusal:
            return refusal
        case DamagedEvent() as damage:
            return Refusal(503, "storage_fault", f"The store failed: {damage}. {RESTORE}")
        case StorageError() as fault:
            return Refusal(503, "storage_fault", f"The store failed: {fault}", retry_after_s=5)
        case ActorCrashed() | trio.TooSlowError():
            message = "The daemon did not confirm this in time. Check whether it took effect before you repeat it."
            return Refusal(503, "unconfirmed", message, retry_after_s=1)
        case _:
            logger.error("unexpected error", exc_info=error)
            return Refusal(500, "internal_error", "OmniRoute hit a bug. The daemon's output has the details.")
