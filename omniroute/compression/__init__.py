"""Saving tokens: the store of texts that a model can fetch back by reference."""
