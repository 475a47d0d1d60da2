"""The names that outside adapters import. They are loaderkit's own, which the shipped loaders use too."""
