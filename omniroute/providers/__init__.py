"""The providers that requests go to: presets, the roster, model lists and the HTTP client."""
