"""Samples in one folder for each class. The layouts `folder`, `audio` and `video` use this."""
