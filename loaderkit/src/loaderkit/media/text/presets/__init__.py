"""The preset transforms for text. Each module has `TASKS` and `build(dataset)`."""
