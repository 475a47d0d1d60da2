"""Tables whose rows name the files of samples. The layouts `table`, `audio` and `video` use this."""
