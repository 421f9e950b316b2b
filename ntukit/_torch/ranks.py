"""This process's place among those that share an epoch."""

from __future__ import annotations

import sys

import torch

from ntukit._loading.order import Ranks


def group_ranks() -> Ranks:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return Ranks()


def accelerate_processes() -> int:
    """The processes among which Accelerate deals out a loader's batches, or 0 without it."""
    state = sys.modules.get("accelerate.state")
    return int(state.PartialState().num_processes) if state and state.is_initialized() else 0
