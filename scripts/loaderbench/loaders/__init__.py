"""One adapter per library. docs/loaders.md describes what an adapter defines."""
