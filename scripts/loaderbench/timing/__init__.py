"""Timing a loader: the loop, its window, and what is measured beside it.

loop.py feeds the batches to the consumer, and window.py or drained_window.py decides which part of the run is timed.
turns.py and run_clock.py interleave a run with its reference. pace.py, ratios.py and precision.py work on the records
of finished runs.
"""
