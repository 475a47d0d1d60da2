"""Text: documents, their tokens, and packing those into windows."""
