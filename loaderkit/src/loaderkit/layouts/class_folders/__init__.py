"""Samples in one folder for each class. The layouts `folder`, `audio` and `video` use this.

`structure` finds the class folders, `listing` lists the samples in them, and `split_lists` divides them by lists such
as train.txt.
"""
