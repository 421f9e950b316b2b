"""What a loader needs to know of whatever runs it: torch.distributed, Lightning and Accelerate."""

from __future__ import annotations

import contextlib
import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ntukit._core.errors import OptionError
from ntukit._loading.order import Ranks
from ntukit._loading.state import Framework

_LIGHTNING = ("lightning.", "lightning_fabric.", "pytorch_lightning.")
_SEEDS_USED: list[int] = []


def group_ranks() -> Ranks:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Ranks(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return Ranks()


def check_same_seed(seed: int) -> None:
    """Ranks divide one shuffle, so with other seeds some clips would come twice and some never.

    They compare through the group's store, where no rank has to wait for another.
    """
    if group_ranks().world_size == 1 or seed in _SEEDS_USED:
        return
    store = torch.distributed.distributed_c10d._get_default_store()
    key = f"ntukit seed {len(_SEEDS_USED)}"
    if store.add(f"{key}, ranks", 1) == 1:  # `compare_set` ends the process on torch 2.1.
        store.set(key, str(seed))
    if (first := int(store.get(key))) != seed:
        raise OptionError(
            f"This rank shuffles with the seed {seed}, and another with {first}. Give every rank "
            "the same seed=, or call seed_everything with the same number."
        )
    _SEEDS_USED.append(seed)


def accelerate_processes() -> int:
    """The processes among which Accelerate deals out a loader's batches, or 0 without it."""
    state = sys.modules.get("accelerate.state")
    return int(state.PartialState().num_processes) if state and state.is_initialized() else 0


def _lightning_callers() -> list[Any]:
    """Lightning hands a loader nothing of itself, so the call stack is the only way to it."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    its_own = (each for each in frames if each.f_globals.get("__name__", "").startswith(_LIGHTNING))
    return [frame.f_locals.get("self") for frame in its_own]


def _fit_loop_over(loader: Any, callers: list[Any]) -> Any:
    for loop in (vars(each).get("fit_loop") for each in callers if hasattr(each, "__dict__")):
        if any(each is loader for each in getattr(loop and loop._combined_loader, "flattened", ())):
            return loop
    return None


def is_called_by_trainer(loader: Any) -> bool:
    return _fit_loop_over(loader, _lightning_callers()) is not None


def framework_of(loader: Any) -> Framework | None:
    """The Trainer or the Fabric that asks for a pass now. A Trainer is made to load its states."""
    callers = _lightning_callers()
    loop = _fit_loop_over(loader, callers)
    if loop is None:
        is_wrapped = any(getattr(each, "_dataloader", None) is loader for each in callers)
        return Framework() if is_wrapped else None
    _load_forgotten_state(loop, loader)
    fetcher, batches = loop._data_fetcher, loop.epoch_loop.batch_progress
    if any(each is loop.epoch_loop for each in callers):
        _count_epoch_as_begun(loop.epoch_progress)
    only_looks = not any(each is fetcher for each in callers)
    if not only_looks and batches.current.processed >= loop.max_batches:
        # After a stop at an epoch's last step, it would end the next epoch with its first.
        batches.reset_on_run()
        fetcher.fetched = 0
    takes_one_batch_a_step = hasattr(fetcher, "prefetch_batches")
    steps = _steps_of(loop) if takes_one_batch_a_step else None
    return Framework(int(batches.current.processed), steps, only_looks)


def _load_forgotten_state(loop: Any, loader: Any) -> None:
    """A Trainer loads none after `estimated_stepping_batches`, nor from the end of an epoch."""
    loop._load_combined_loader_states()
    states = loop._combined_loader_states_to_load
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "state_dict")]
    for at, (each, state) in enumerate(zip(stateful, states)):
        if each is loader and state:
            states[at] = None
            with contextlib.suppress(OptionError):  # A new epoch may have other data or settings.
                loader.load_state_dict({**state, "finished": True})


def _count_epoch_as_begun(epochs: Any) -> None:
    """A Trainer that resumes from an epoch's last step leaves the next epoch uncounted.

    It would then take all its later checkpoints for those of an epoch's end.
    """
    if epochs.total.started == epochs.total.processed:
        epochs.increment_ready()
        epochs.increment_started()


def mend_miscounted_checkpoint(loader: Any) -> None:
    """Before a Trainer resumes from one that was saved within an uncounted epoch."""
    loop = _fit_loop_over(loader, _lightning_callers())
    if loop is None or loop.restarting or not any(loop._combined_loader_states_to_load):
        return
    epochs, batches = loop.epoch_progress.total, loop.epoch_loop.batch_progress
    is_within = not batches.is_last_batch or batches.total.completed < batches.total.processed
    if loop._loaded_from_state_dict and is_within and epochs.completed == epochs.started:
        _count_epoch_as_begun(loop.epoch_progress)
        loop.restarting = True


def forget_last_epochs_steps(trainer: Any) -> None:
    """After an interrupt at an epoch's start, a Trainer would count them as done in this one."""
    loop = trainer.fit_loop
    epochs = loop.epoch_progress.total
    if loop.restarting and epochs.ready == epochs.started + 1:
        loop.epoch_loop.batch_progress.reset_on_run()


def _steps_of(loop: Any) -> Callable[[], int | None]:
    """It must not keep the Trainer and its model alive."""
    reference = weakref.ref(loop)

    def steps() -> int | None:
        loop = reference()
        return None if loop is None else int(loop.epoch_loop.batch_progress.total.processed)

    return steps
