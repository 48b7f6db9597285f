"""What an agent can draw on: memory, a local corpus, Notion, Obsidian and the web."""
