"""One module per library. docs/extending.md describes what it defines."""
