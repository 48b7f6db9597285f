"""HTTP: the listener, the guard, /v1 and the routes under /api."""
