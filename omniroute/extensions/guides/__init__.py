"""The Agent Skills catalog. `just docs` writes index.json and each SKILL.md from tests/docs/guides.toml."""
