"""An adapter's ABOUT names the library's API that it reads through."""

import pytest

from loaderbench.errors import UserError
from loaderbench.schema.parts import About
from loaderbench.schema.study import LoaderEntry
from loaderbench.study.entries import resolve_loader, shipped_loaders


def test_every_shipped_loader_names_its_api():
    assert [name for name in shipped_loaders() if not resolve_loader(name, {}).about.api] == []


@pytest.mark.parametrize(
    ("about", "default", "tuned"),
    [(About(), "", ""), (About(api="a"), "a", "a"), (About(api="a", tuned_api="b"), "a", "b")],
)
def test_the_tuned_recipe_may_use_another_api(about, default, tuned):
    assert (about.api_for("default"), about.api_for("tuned")) == (default, tuned)


@pytest.mark.parametrize(
    ("about", "message"), [({"api": ["a"]}, "'api' must be a str"), ({"tuned_api": "b"}, "no tuned recipe")]
)
def test_a_wrong_api_is_refused(tmp_path, about, message):
    (adapter := tmp_path / "mine.py").write_text(f"ABOUT = {about}")
    with pytest.raises(UserError, match=message):
        resolve_loader("mine", {"mine": LoaderEntry(str(adapter))})
