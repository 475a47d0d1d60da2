"""A dataset: the list of its samples, checking them, shrinking them, and the stores converted from them.

A layout lists the user's data (a `Source`) as an `Index`. The scan (scanning.py) checks those samples and writes a
manifest, which a `Dataset` reads. For a quick start, listing.py writes the manifest without decoding most files, and
reading.py checks each file when a loader first reads it. stores.py runs these steps for a training script, and keeps
their results on disk.
"""
