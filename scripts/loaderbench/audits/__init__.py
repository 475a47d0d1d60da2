"""Checking what a loader delivers. Each subclass of `Audit` in a module here is found and run by itself."""
