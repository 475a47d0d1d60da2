"""The manual's links lead somewhere, and so do the code's mentions of the manual and the manual's paths of code."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = (ROOT / "loaderkit" / "src", ROOT / "scripts")
OWN_FOLDERS = (".ci", "benchmarks", "config", "docs", "envs", "loaderkit", "profiles", "rules", "scripts", "tests")
SOURCE_SUFFIXES = (".py", ".smk", ".yaml", ".toml", ".j2", ".md")

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ (.+)$", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)\)")
MENTION = re.compile(r"(?<![\w/.])((?:docs|config)/[\w-]+\.md(?:#[\w-]+)?)")
CODE_PATH = re.compile(r"`([\w.]+/[\w./-]*)`")


def source_files():
    """Returns the project's own text files, without what a run in the checkout has left behind."""
    files = [ROOT / "Snakefile", ROOT / "run", ROOT / "results" / "reference" / "README.md", *ROOT.glob("*.md")]
    for folder in OWN_FOLDERS:
        files += [path for path in (ROOT / folder).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    return [path for path in files if path != Path(__file__).resolve()]


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings."""
    headings = HEADING.findall(prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, folder, page=None):
    """Returns whether a link's file and anchor exist. A link that is only an anchor leads into `page`."""
    name, _, anchor = link.partition("#")
    target = folder / name if name else page
    if not target.exists():
        return False
    return not anchor or anchor in anchors_of(target)


def broken_links(page):
    links = [link for link in LINK.findall(prose_of(page)) if "://" not in link]
    return [link for link in links if not resolves(link, page.parent, page)]


@pytest.mark.parametrize(
    ("link", "is_broken"),
    [
        ("other.md#whats-new-kind-text", False),
        ("#here", False),
        ("https://example.org/gone", False),
        ("gone.md", True),
        ("other.md#here", True),
        ("other.md#a-comment", True),
    ],
)
def test_a_broken_link_is_noticed(tmp_path, link, is_broken):
    (tmp_path / "other.md").write_text("## What's new: `kind: text`\n```sh\n# a comment\n```\n")
    page = tmp_path / "page.md"
    page.write_text(f"# Here\n[text]({link})\n")
    assert bool(broken_links(page)) == is_broken


def test_every_link_and_anchor_resolves():
    broken = []
    for page in source_files():
        if page.suffix == ".md":
            broken += [f"{page.relative_to(ROOT)}: {link}" for link in broken_links(page)]
    assert broken == []


def test_every_page_that_a_source_file_mentions_exists():
    broken = []
    for file in source_files():
        mentions = MENTION.findall(file.read_text("utf-8"))
        broken += [f"{file.relative_to(ROOT)}: {mention}" for mention in mentions if not resolves(mention, ROOT)]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in LINK.findall(prose_of(ROOT / "README.md"))}
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert pages - linked == set()


def test_every_path_on_the_architecture_page_exists():
    paths = CODE_PATH.findall(prose_of(ROOT / "docs" / "architecture.md"))
    assert paths
    missing = [path for path in paths if not any((base / path).exists() for base in (ROOT, *PACKAGES))]
    assert missing == []
