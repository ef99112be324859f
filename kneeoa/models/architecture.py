"""A network's description. It needs no torch, so that grading can start without."""

from dataclasses import dataclass
from typing import Any, Literal

Head = Literal["softmax", "corn"]
Pool = Literal["avg", "avgmax"]


@dataclass(frozen=True)
class Transformer:
    """The size of the front end."""

    patch: int = 16
    width: int = 96
    depth: int = 1
    heads: int = 3


@dataclass(frozen=True)
class Architecture:
    """All that is needed to rebuild a network for its weights.

    With `own`, the backbone is a user's class. Its name is then a label, and is never imported.
    """

    backbone: str
    classes: int
    shape: tuple[int, int]
    front_end: Transformer | None
    dropout: float = 0.0
    head: Head = "softmax"
    own: bool = False
    pool: Pool = "avg"

    @property
    def outputs(self) -> int:
        """How many logits the backbone gives."""
        return self.classes - (self.head == "corn")

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Architecture:
        front_end = stored["front_end"] and Transformer(**stored["front_end"])
        return cls(**{**stored, "shape": tuple(stored["shape"]), "front_end": front_end})
