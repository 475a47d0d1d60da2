"""The preset transforms for audio. Each module has `TASKS` and `build(dataset)`."""
