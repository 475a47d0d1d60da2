"""Packs, which are files that each hold many samples. The layouts `shards`, `parquet` and `text` use this.

`selection` chooses a split's packs. The layout reads each pack as `rows`, with `tar_files` or `parquet_files` where
they apply. `indexing` turns the rows into samples, and asks `na_words` what labels such as NA mean.
"""
