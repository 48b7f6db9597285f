"""Agent skills that others publish on GitHub."""
