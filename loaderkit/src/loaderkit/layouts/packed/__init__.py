"""Packs, which are files that each hold many samples. The layouts `shards`, `parquet` and `text` use this."""
