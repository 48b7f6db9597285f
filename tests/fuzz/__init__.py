"""Coverage-guided fuzzing of our parsers: `python -m tests.fuzz [TARGET] [SECONDS]`. It needs atheris."""
