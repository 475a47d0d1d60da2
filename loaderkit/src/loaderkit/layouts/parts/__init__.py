"""The earlier home of two names."""
