"""Notion, Obsidian, and the sync of a vault with a second folder."""
