"""The preset transforms for video. Each module has `TASKS` and `build(dataset)`."""
