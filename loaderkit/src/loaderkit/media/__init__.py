"""Images, text, audio and video. Each has a folder with its decoding, its transforms and its batches.

traits.py has the facts about each medium, and medium.py the base class that checks and loads its samples. transform.py
has the base class of all transforms.
"""
