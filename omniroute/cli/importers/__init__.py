"""Translations of other gateways' set-ups into our own document."""
