"""The names that outside adapters import. They stay as they are in every release."""
