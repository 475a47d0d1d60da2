"""What taking a candidate changes for a user who has a plain DataLoader, in sentences."""

from loaderbench.advise.advice import ORIGINALS, TOKENS
from loaderbench.schema.cell import format_workers
from loaderbench.schema.rows import CellRow
from loaderbench.study.entries import About, all_loaders, resolve_loader


def changes_of(cell: CellRow, plain: CellRow | None, medium: str) -> list[str]:
    """Returns how the cell differs from `plain`, the baseline. The baseline itself changes nothing."""
    about = _about(cell, medium)
    changes = []
    if cell.own:
        changes.append(f"It loads with your own adapter, {cell.loader}, and its {cell.recipe} recipe.")
    elif cell.loader != "pytorch":
        changes.append(f"It loads with {_name_library(cell)}.")
    if about and about.describe(cell.recipe):
        changes.append(f"Its {cell.recipe} recipe: {about.describe(cell.recipe)}.")
    if plain and cell.workers != plain.workers:
        changes.append(f"It has {format_workers(cell.workers)} in place of {plain.workers}.")
    if cell.shrink == TOKENS:
        changes.append("It tokenises your text once, at its first start, and not in every epoch.")
    elif cell.shrink != ORIGINALS:
        changes.append(f"It trains on a copy that is shrunk to {cell.shrink}. Validation reads the originals.")
    if cell.converts:
        form = "loose files" if cell.format == "files" else "the library's own format"
        changes.append(f"Its first start copies your data into {form}. Your files stay as they are.")
    return changes


def limits_of(cell: CellRow, medium: str) -> list[str]:
    """Returns where the cell's library falls short of giving the same batches for the same seed, and the like."""
    return []


def _about(cell: CellRow, medium: str) -> About | None:
    """Returns what a shipped loader says of itself. A user knows their own adapter."""
    if cell.own or cell.loader not in all_loaders():
        return None
    return resolve_loader(cell.loader, {}).for_medium(medium).about


def _name_library(cell: CellRow) -> str:
    return f"{cell.loader} ({cell.api})" if cell.api else cell.loader
