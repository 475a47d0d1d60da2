"""The patch and its verification in words."""

import textwrap

from loaderbench.profile.output.rows import WIDTH
from loaderbench.profile.types import Profile

INDENT = "  "
TO_APPLY = "To apply it:"


def introduction(profile: Profile) -> str:
    return f"The patch {profile.patch} changes these lines:"


def paragraphs(profile: Profile) -> list[str]:
    """Returns the terminal's paragraphs. The diff and the commands are never wrapped, so that they can be copied."""
    texts = []
    if profile.patch:
        texts.append(_with_lines(introduction(profile), profile.patch_lines))
        texts.append(_with_lines(TO_APPLY, profile.patch_commands))
    if profile.verification:
        texts.append(textwrap.fill(profile.verification.message, WIDTH, break_long_words=False))
    return texts


def _with_lines(heading: str, lines: list[str]) -> str:
    return "\n".join([heading, *(INDENT + line for line in lines)])
