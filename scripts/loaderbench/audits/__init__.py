"""Checking what a loader delivers.

base.py says what an audit is. image_batches.py shows batches of images to every subclass of `Audit` in this package,
so a new one needs no registering. For text, audio and video, media_batches.py lists each medium's audit in
`CONTENT_AUDITS`.
"""
