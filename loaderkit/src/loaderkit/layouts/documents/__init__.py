"""Finding, reading and counting the documents of the layout `text`.

`selection` chooses the files, `text_column` chooses the column, `reading` yields the documents, and `counting`
estimates their number. `unsupported` recognises text in formats that aren't read.
"""
