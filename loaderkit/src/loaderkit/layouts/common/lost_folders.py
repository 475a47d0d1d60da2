"""Broken links that stood for folders of samples, as on a disk that is no longer mounted."""

from loaderkit.files.trees import Tree, suffix_of
from loaderkit.layouts.common import splits


def lost_folders(tree: Tree, below: str, split: str) -> list[str]:
    """Returns the broken links to folders that the tree has met below this folder, but not those of another split.

    A broken link with a suffix stood for one file, which its reader finds unreadable.
    """
    roles_of_this_split = ("", splits.role_of(split) or "train")
    links_to_folders = []
    for link in tree.broken_links:
        if not link.startswith(below) or suffix_of(link):
            continue
        if splits.role_in_path(link.removeprefix(below)) in roles_of_this_split:
            links_to_folders.append(link)
    return sorted(links_to_folders)
