"""What loaders, sources and transforms are built from. `advise` exports it with them, so it imports nothing else."""
