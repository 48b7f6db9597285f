"""The whole set-up as one document: exported, compared, applied, and its history."""
