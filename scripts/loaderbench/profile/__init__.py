"""`loaderbench profile`: watch a training script as it is. docs/profile.md has the method."""
