"""Points, badges, invites and a ledger, derived from the log."""
