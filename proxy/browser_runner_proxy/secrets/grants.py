"""An OAuth grant: the tokens that one sign-in gave, and the state of their refresh."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, repr=False)
class Grant:
    pending: bool = False
