"""Making the conda envs that jobs run in."""
