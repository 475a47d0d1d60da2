"""What a sample is, and how it is brought to one form. One module per medium."""
