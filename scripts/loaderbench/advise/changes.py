"""What taking a candidate changes for a user who has a plain DataLoader, in sentences."""

from loaderbench.advise.advice import ORIGINALS, TOKENS
from loaderbench.schema.cell import OUR_LOADER, format_workers
from loaderbench.schema.rows import CellRow
from loaderbench.study.entries import About, all_loaders, resolve_loader
from loaderkit.feeding.promises import seed_caveats

CLAUSE_SEPARATOR = "; "  # a loader's ABOUT describes a recipe as a list of clauses, one for each change


def changes_of(cell: CellRow, plain: CellRow | None, medium: str) -> list[str]:
    """Returns a sentence for each way in which the cell differs from `plain`, the baseline. The baseline gets []."""
    changes = [*_library_changes(cell), *_recipe_changes(cell, medium)]
    if plain and cell.workers != plain.workers:
        changes.append(f"has {format_workers(cell.workers)} in place of {plain.workers}")
    if cell.shrink == TOKENS:
        changes.append("tokenises your text once, when it first starts, and not in every epoch")
    elif cell.shrink != ORIGINALS:
        changes.append(f"trains on a copy that is shrunk to {cell.shrink}, and validates on the originals")
    if cell.converts:
        form = "loose files" if cell.format == "files" else "the library's own format"
        changes.append(f"copies your data into {form} when it first starts, and leaves your files as they are")
    return [f"{change[0].upper()}{change[1:]}." for change in changes]


def seed_limits_of(cell: CellRow, medium: str) -> list[str]:
    """Returns a sentence for each promise about seeds and random numbers that the cell's library can't keep."""
    about = about_of(cell, medium)
    return seed_caveats(vars(about) if about else {}, cell.recipe, own_steps=has_users_transform(cell))


def _library_changes(cell: CellRow) -> list[str]:
    """Returns a clause that names the cell's library or adapter, or [] for PyTorch's DataLoader."""
    if cell.own:
        return [f"loads with your own adapter {cell.loader}, and its {cell.recipe} recipe"]
    if cell.loader == "pytorch":
        return []
    if cell.loader == OUR_LOADER:
        return [f"loads with {cell.api}, our own subclass of PyTorch's"]
    library = f"loads with the library {cell.loader}"
    return [f"{library} ({cell.api})" if cell.api else library]


def _recipe_changes(cell: CellRow, medium: str) -> list[str]:
    about = about_of(cell, medium)
    description = about.describe(cell.recipe) if about else None
    if not description:
        return []
    clauses = description.split(CLAUSE_SEPARATOR)
    # How much of a recipe applies depends on the user's transform, so say what the audit saw.
    if has_users_transform(cell) and cell.transform_steps:
        clauses.append(f"runs your transform in this way: {cell.transform_steps}")
    return clauses


def about_of(cell: CellRow, medium: str) -> About | None:
    """Returns what a shipped loader says of itself, and None for a user's own adapter."""
    if cell.own or cell.loader not in all_loaders():
        return None
    return resolve_loader(cell.loader, {}).for_medium(medium).about


def has_users_transform(cell: CellRow) -> bool:
    return ".py:" in cell.transform
