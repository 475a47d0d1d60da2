"""The preset transforms for images. Each module has `TASKS` and `build(dataset)`."""
