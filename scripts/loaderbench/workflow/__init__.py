"""All that touches Snakemake.

The commands start Snakemake through launching.py. Inside Snakemake, the rules call pipeline.py, and lifecycle.py
handles the study's start and end. telling.py carries messages from there back to the command.
"""
