"""One module per dataset kind. Each has `build(settings, writer)`."""
