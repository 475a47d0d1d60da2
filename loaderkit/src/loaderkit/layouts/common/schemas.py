"""The JSON schemas of the dataset keys that several layouts have."""

TEXT = {"type": "string", "minLength": 1}
EXIF = {"enum": ["obey", "ignore"]}
NA = {"enum": ["class", "missing"]}
FOLDER_LABELS = {"enum": ["folders", "none"]}
LEFTOVERS = {"enum": ["ignore"]}

FOLDER_KEYS = {"labels": FOLDER_LABELS, "split_lists": TEXT, "without": TEXT, "leftovers": LEFTOVERS}
COLUMN_KEYS = {
    "image_column": TEXT,
    "label_column": TEXT,
    "labels": {"enum": ["none"]},
    "na": NA,
    "leftovers": LEFTOVERS,
}
PACK_KEYS = {"file": TEXT, "as_is": {"type": "boolean"}, **COLUMN_KEYS}  # of `shards` and `parquet`
RECORDING_KEYS = {
    "file": TEXT,
    "images": TEXT,
    "image_column": TEXT,
    "label_column": TEXT,
    "na": NA,
    **FOLDER_KEYS,
}
CLIP_KEYS = {name: {"type": "integer", "minimum": 1, "maximum": 256} for name in ("frames", "stride")}
TOKEN_KEYS = {"tokenizer": TEXT, "end_token": TEXT, "window": {"type": "integer", "minimum": 2, "maximum": 2**20}}
