"""Gemini generateContent, as a target only."""
