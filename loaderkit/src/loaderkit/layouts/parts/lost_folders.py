"""Broken links that stood for folders of samples, as on a disk that is no longer mounted."""

from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.parts import splits


def lost_folders(tree: Tree, below: str, split: str) -> list[str]:
    """Returns those that the tree has met below this folder, but not those of another split.

    A broken link with an ending stood for one file, which its reader finds unreadable.
    """
    own_roles = ("", splits.role_of(split) or "train")
    links = (link for link in tree.broken_links if link.startswith(below) and not suffix_of(link))
    return sorted(link for link in links if splits.role_of(splits.split_in(link.removeprefix(below))) in own_roles)
