"""Looking into the script's code and objects, without running any of it."""
