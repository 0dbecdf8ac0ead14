"""How many trials a test makes: a few in `make test`, and a share of the full number in `make soak`."""

import os

SIZE = float(os.environ.get("SOAK_SIZE") or 0)
SEED = int(os.environ.get("SOAK_SEED") or 0)


def trials(few, full):
    return max(few, round(full * SIZE))
