"""What a pass takes from torch's generators, and how it is drawn again when the pass resumes."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Iterator
from typing import Any

import torch


def sampler_of(loader: Any) -> Any:
    return getattr(loader.batch_sampler, "sampler", loader.batch_sampler)


def generators_of(loader: Any) -> list[torch.Generator]:
    """torch's own comes first."""
    own = loader.generator, getattr(sampler_of(loader), "generator", None)
    return [torch.default_generator, *(each for each in own if isinstance(each, torch.Generator))]


def _get(generator: torch.Generator) -> str:
    return base64.b64encode(generator.get_state().numpy().tobytes()).decode()


def _set(generator: torch.Generator, state: str) -> None:
    generator.set_state(
        torch.tensor(list(base64.b64decode(state)), dtype=torch.uint8, device="cpu")
    )


def states_of(loader: Any) -> list[str]:
    """The states that its next draws come from.

    Resuming never changes torch's own generator. But while nobody else uses that, the loader
    carries on with the numbers of the run that stopped.
    """
    states = list(map(_get, generators_of(loader)))
    return [loader._in_place_of.get(states[0], states[0]), *states[1:]]


def carry_on_from(loader: Any, state: str) -> None:
    vars(loader)["_in_place_of"] = {_get(torch.default_generator): state}


@contextlib.contextmanager
def drawing(loader: Any, states: list[str]) -> Iterator[None]:
    real = _get(torch.default_generator)
    for generator, state in zip(generators_of(loader), states):
        if _get(generator) != state:
            _set(generator, state)
    vars(loader)["_in_place_of"] = {}
    try:
        yield
    finally:
        if states[0] != real:
            reached = _get(torch.default_generator)
            _set(torch.default_generator, real)
            carry_on_from(loader, reached)
