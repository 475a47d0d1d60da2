"""Tables whose rows name the files of samples. The layouts `table`, `audio` and `video` use this.

- `discovery` finds the tables, and chooses one.
- `opening` opens it. `parsing` and `quoting` split it into cells, `headings` finds its heading, and `file_column` finds
  the column that names the files. `split_folders` and `segments` handle special kinds of rows.
- `labels` reads the labels, and `classes` numbers them.
- `indexing` chooses the split, finds the files, and builds the index.

Throughout, a column's *place* is its index from 0, and a table's *head* is its first rows below the heading.
"""
