"""Where a request goes and why: combos, health, the decision and its explanation."""
