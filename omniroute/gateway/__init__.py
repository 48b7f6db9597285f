"""One request's life: route, attempt, relay, settle."""
