"""The work that stages/ceiling.py times, to find how fast this machine could load.

Here a *stage* is a part of loading: reading, decoding, transforming or collating. A *form* is one library's
implementation of a stage, and a *pass* is one call of a form on all of the picked samples. plain.py has the forms for
images that every env can run, and media.py those for text, audio and video. A module named after a library, such as
ffcv.py, adds that library's forms.
"""
