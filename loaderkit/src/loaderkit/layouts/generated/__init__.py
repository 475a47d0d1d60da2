"""The made-up samples of the layout `random`.

Each medium's module has `generate(source, importer)`, and `likely_bytes(source)` for the size of one sample.
"""
