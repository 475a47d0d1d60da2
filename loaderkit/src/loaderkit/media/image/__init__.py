"""Images: checking, decoding and transforming them.

images.py is the medium, which checks and converts files with conversion.py. transform.py runs a transform on one image,
and batching.py forms and normalises the batches. steps.py recognises a transform's steps, and operators.py assigns them
to the operators of a library such as DALI or FFCV.
"""
