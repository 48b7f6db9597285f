"""The engine for tool output: it keeps failures, places, changes and totals, and folds repetition and progress."""
