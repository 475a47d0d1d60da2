"""What is too long for a loader's own module: its library's operators."""
