"""What the layouts `audio` and `video` add to class folders and tables."""
