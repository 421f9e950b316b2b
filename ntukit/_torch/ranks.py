"""This process's place among those that share an epoch."""

from __future__ import annotations

import sys

import torch

from ntukit._core.errors import OptionError
from ntukit._loading.order import Ranks

_SEEDS_USED: list[int] = []


def group_ranks() -> Ranks:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return Ranks()


def accelerate_processes() -> int:
    """The processes among which Accelerate deals out a loader's batches, or 0 without it."""
    state = sys.modules.get("accelerate.state")
    return int(state.PartialState().num_processes) if state and state.is_initialized() else 0


def check_same_seed(seed: int) -> None:
    """Ranks divide one shuffle, so with other seeds some clips would come twice and some never.

    They compare through the group's store, where no rank has to wait for another.
    """
    if group_ranks().world_size == 1 or seed in _SEEDS_USED:
        return
    store = torch.distributed.distributed_c10d._get_default_store()
    first = int(store.compare_set(f"ntukit seed {len(_SEEDS_USED)}", "", str(seed)))
    if first != seed:
        raise OptionError(
            f"This rank shuffles with the seed {seed}, and another with {first}. Give every rank "
            "the same seed=, or call seed_everything with the same number."
        )
    _SEEDS_USED.append(seed)
