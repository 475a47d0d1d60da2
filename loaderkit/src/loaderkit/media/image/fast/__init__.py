"""Faster forms of torchvision's transforms, which draw the same random numbers and give the same pixels.

A *form* is a function that does one kind of step. It reads the step's settings at each call, so it sees any change to
them. It takes and returns a `Picture`, which puts off decoding until the crop is known, and floats until the end. For
settings or an input that it doesn't know, it raises `AsWritten` before it draws anything, and the step itself runs.

running.py runs steps, and has the table of forms. The forms are in the modules named `*_steps.py`, and the arithmetic
is in colours.py, hue.py and filters.py. faster.py is the public way in, finding.py finds the transforms that an object
holds, and explaining.py tells which steps run in a faster form.
"""
