"""Making the conda envs that jobs run in, and the wheel that brings loaderkit into a user's env."""
