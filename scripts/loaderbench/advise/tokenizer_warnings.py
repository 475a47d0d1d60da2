"""The advice's warnings about the version of `tokenizers` that the pick ran with."""

import re

from loaderbench.schema.rows import CellRow
from loaderkit.media.text import race
from loaderkit.media.text.tokenizing import REFERENCE

FAST_VERSION = "1.0.1"  # of tokenizers


def tokenizer_warnings(pick: CellRow) -> list[str]:
    """Returns the warnings for a pick. One that doesn't tokenise as it loads has none."""
    library = race.library_in(pick.transform_steps)
    if library is None:
        return []
    if re.search(rf"\b{REFERENCE}=[1-9]", pick.versions):
        return [
            f"the script needs version 1 of {REFERENCE}, which transformers doesn't take yet, so installing it would "
            f"break an env that has transformers; without --with {REFERENCE}, the pick installs beside it"
        ]
    if library == REFERENCE and pick.bottleneck == "CPU":
        return [f"if you can do without transformers, --with {REFERENCE}=={FAST_VERSION} is likely to be much faster"]
    return []
