"""The subcommands. Each has `configure(parser)`, and `main(arguments)`, which returns the exit status."""
