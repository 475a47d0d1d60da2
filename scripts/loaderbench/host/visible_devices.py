"""Which GPUs CUDA shows to a process, by its rules for CUDA_VISIBLE_DEVICES."""

import re
from typing import NamedTuple


class Card(NamedTuple):
    name: str
    uuid: str
    mig_uuids: list[str]  # of the instances that it is divided into


def parse_cards(listing: str) -> list[Card]:
    """Reads what `nvidia-smi -L` prints."""
    cards = []
    for line in listing.splitlines():
        card = re.fullmatch(r"GPU \d+: (?P<name>.+) \(UUID: (?P<uuid>\S+)\)", line.strip())
        instance = re.fullmatch(r"MIG .+ \(UUID: (?P<uuid>\S+)\)", line.strip())
        if card:
            cards.append(Card(card["name"], card["uuid"], mig_uuids=[]))
        elif instance and cards:
            cards[-1].mig_uuids.append(instance["uuid"])
    return cards


def visible_cards(cards: list[Card], mask: str | None) -> list[Card]:
    """Returns the cards before the mask's first invalid entry. A card that is named twice hides them all."""
    if mask is None:
        return cards
    entries = [entry.strip() for entry in mask.split(",")]
    if entries[0].startswith("MIG-"):  # the ranks of one job can't use several instances
        owner = _by_mig_uuid(cards, entries[0])
        return [owner] if owner else []
    find = _by_uuid if entries[0].startswith("GPU-") else _by_number
    visible = []
    for entry in entries:
        card = find(cards, entry)
        if card is None:
            break
        if card in visible:
            return []
        visible.append(card)
    return visible


def _by_mig_uuid(cards: list[Card], entry: str) -> Card | None:
    """Returns the card of the only MIG instance whose UUID begins with the entry."""
    owners = []
    for card in cards:
        owners += [card for uuid in card.mig_uuids if uuid.startswith(entry)]
    return owners[0] if len(owners) == 1 else None


def _by_uuid(cards: list[Card], entry: str) -> Card | None:
    """Returns the only card whose UUID begins with the entry."""
    matching = [card for card in cards if entry.startswith("GPU-") and card.uuid.startswith(entry)]
    return matching[0] if len(matching) == 1 else None


def _by_number(cards: list[Card], entry: str) -> Card | None:
    """Returns the card with this number. CUDA reads the leading digits, and ignores what follows them."""
    digits = re.match(r"\+?[0-9]+", entry)
    return cards[int(digits[0])] if digits and int(digits[0]) < len(cards) else None
