"""The labels that an export remembers from one start to the next."""

import pytest

from loaderkit.dataset.class_names import ClassMemory
from loaderkit.errors import UserError


@pytest.mark.parametrize("content", ["", '{"classes": ["cats"', "[]", "{}"])
def test_a_damaged_memory_is_named_and_never_taken_for_none(tmp_path, content):
    file = tmp_path / "classes-1.json"
    file.write_text(content)
    with pytest.raises(UserError, match=r"classes-1\.json is damaged"):
        ClassMemory(file, ["cats", "dogs"], is_measured_data=True).in_order(["dogs"])
