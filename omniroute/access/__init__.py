"""Who may do what: callers, scopes, secrets and settings."""
