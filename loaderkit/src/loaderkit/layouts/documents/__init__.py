"""Finding, reading and counting the documents of the layout `text`."""
