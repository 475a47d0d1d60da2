"""Running one job: supervision, ranks and timing."""
