"""The workers' side: the making of each batch, and its way to the loop."""
