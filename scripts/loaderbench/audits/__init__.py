"""Checking what a loader delivers.

base.py says what an audit is. image_batches.py shows batches of images to every subclass of `Audit` in this package,
so a new one needs no registering. media_batches.py does the same for text, audio and video.
"""
