"""`loaderbench advise`: a race on a sample, the advice that follows, and the export.

The race is a layer on an ordinary study. `planning` amends its plan, and nothing outside knows of it.
"""
