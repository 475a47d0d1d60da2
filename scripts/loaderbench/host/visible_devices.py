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
        if card := re.fullmatch(r"GPU \d+: (.+) \(UUID: (\S+)\)", line.strip()):
            cards.append(Card(card[1], card[2], []))
        elif cards and (instance := re.fullmatch(r"MIG .+ \(UUID: (\S+)\)", line.strip())):
            cards[-1].mig_uuids.append(instance[1])
    return cards


def visible_cards(cards: list[Card], mask: str | None) -> list[Card]:
    """Returns the cards before the mask's first invalid entry. A card that is named twice hides them all."""
    if mask is None:
        return cards
    entries = [entry.strip() for entry in mask.split(",")]
    if entries[0].startswith("MIG-"):  # the ranks of one job can't use several instances
        owners = [card for card in cards for uuid in card.mig_uuids if uuid.startswith(entries[0])]
        return owners if len(owners) == 1 else []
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


def _by_uuid(cards: list[Card], entry: str) -> Card | None:
    """Any beginning of a UUID will do, if only one card has it."""
    matching = [card for card in cards if entry.startswith("GPU-") and card.uuid.startswith(entry)]
    return matching[0] if len(matching) == 1 else None


def _by_number(cards: list[Card], entry: str) -> Card | None:
    """CUDA reads the leading digits, and ignores what follows them."""
    digits = re.match(r"\+?[0-9]+", entry)
    return cards[int(digits[0])] if digits and int(digits[0]) < len(cards) else None
