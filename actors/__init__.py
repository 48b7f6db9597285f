"""Typed mailboxes and supervisors for Trio."""

from actors.mailbox import ActorCrashed, Mailbox, Reply
from actors.supervisor import Child, CrashLoop, RestartPolicy, sole_error, supervised

__all__ = ["ActorCrashed", "Child", "CrashLoop", "Mailbox", "Reply", "RestartPolicy", "sole_error", "supervised"]
