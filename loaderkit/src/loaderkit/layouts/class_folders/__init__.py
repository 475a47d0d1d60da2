"""Samples in one folder for each class. The layouts `folder`, `audio` and `video` use this.

`structure` finds the class folders, `listing` lists the samples in them, and `warnings` points out files that may have
been misread.
"""
