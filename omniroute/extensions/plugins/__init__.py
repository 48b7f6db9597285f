"""Programs of the owner's choice that take part in gateway requests."""
