"""The preset transforms. Each module has `TASKS`, and `build(dataset)`."""
