"""Coding agents that run at a vendor."""
