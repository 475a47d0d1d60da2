"""What a job and its loading agents tell each other, as lines of JSON on the agents' standard input and output.

The cluster's token travels only this way, so it is in no file and on no command line.
"""

from dataclasses import dataclass, field
from typing import Literal

from loaderbench.schema.records import Node, StorageFacts
from loaderbench.schema.serial import Json


@dataclass(frozen=True)
class Orders:
    """The one line that an agent reads. The end of its input then tells it to stop."""

    job: Json
    token: str = field(repr=False)
    peer: str  # the address of a node at the other end of the link
    head: str | None  # where the library's head listens; None for the agent that starts the head


@dataclass(frozen=True)
class Usage:
    """What the library's processes on one node have used so far, and the memory that they hold now."""

    cpu_s: float
    disk_bytes: float
    memory_mb: float


@dataclass(frozen=True)
class Started:
    """What an agent knows once the library runs on its node."""

    node: Node
    storage: StorageFacts
    local_address: str
    head: str
    variables: dict[str, str] = field(repr=False)  # for the ranks; only the head's agent gives them


@dataclass(frozen=True)
class Report:
    """A line from an agent. `alive` comes at a steady pace, so silence means that the node has died."""

    node: str
    state: Literal["alive", "ready", "done", "failed"]
    usage: Usage | None = None  # with `alive`
    started: Started | None = None  # with `ready`
    failure: str | None = None  # with `failed`
