"""The OS lock by which one daemon owns a data folder. It ends with its process, however that ends."""

from filelock import BaseFileLock, FileLock, Timeout

from omniroute.base.folder import Folder


def try_lock(folder: Folder, *, within_s: float = 0) -> BaseFileLock | None:
    lock = FileLock(folder.lock, mode=0o600)
    try:
        lock.acquire(timeout=within_s, poll_interval=0.02)
    except Timeout:
        return None
    except OSError as error:
        raise folder.unusable(error) from None
    return lock


def is_locked(folder: Folder) -> bool:
    if not folder.lock.exists():
        return False
    lock = try_lock(folder)
    if lock is not None:
        lock.release()
    return lock is None
