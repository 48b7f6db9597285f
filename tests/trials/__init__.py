"""Real daemon processes that are killed, starved of disk and given damaged files. `python -m tests.trials`."""
