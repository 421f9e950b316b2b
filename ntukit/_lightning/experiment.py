"""The options that a DataModule keeps apart from `hparams`.

A subclass written for release 1.0 may have a hyperparameter or an attribute of the same name.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from ntukit._core import options
from ntukit._core.errors import OptionError
from ntukit._sampling.config import ClipConfig
from ntukit._sampling.presets import as_config
from ntukit._store.lists.select import plain_videos

_LEARNT_BY_A_MODEL = (
    "camera",
    "normalize",
    "level",
    "remove_floor",
    "depth_range_mm",
    "people_only",
)


class Experiment(NamedTuple):
    eval_config: ClipConfig | None
    eval_batch_size: int | None
    split_seed: int | None
    exclude: str | list[str] | None

    def given(self, eval_config: Any) -> dict[str, Any]:
        """Those that are set, as a checkpoint holds them.

        An `eval_config` that was given as a few changes stays so, and follows another `config`.
        """
        plain = self._asdict()
        plain["eval_config"] = self.eval_config and dataclasses.asdict(self.eval_config)
        if isinstance(eval_config, Mapping) and eval_config.get("preset") is None:
            plain["eval_config"] = _only_keys(plain["eval_config"], eval_config)
        return {key: value for key, value in plain.items() if value is not None}

    def mismatch(self, config: ClipConfig) -> str | None:
        """A report, if evaluation would give a model points unlike those that it learnt from."""
        other = self.eval_config or config
        fields = [key for key in _LEARNT_BY_A_MODEL if getattr(other, key) != getattr(config, key)]
        if fields:
            return (
                f"eval_config differs from config in {', '.join(fields)}. If that is not what you "
                "want, give eval_config as a dict of only the fields to change."
            )
        return None


def _only_keys(values: Any, like: Any) -> Any:
    if not (isinstance(values, Mapping) and isinstance(like, Mapping)):
        return values
    return {key: _only_keys(value, like[key]) for key, value in values.items() if key in like}


def check_options(
    config: ClipConfig, eval_config: Any, eval_batch_size: Any, split_seed: Any, exclude: Any
) -> Experiment:
    try:
        eval_config = None if eval_config is None else as_config(eval_config, config)
    except OptionError as error:
        raise type(error)(f"eval_config: {error}") from None
    return Experiment(
        eval_config,
        None if eval_batch_size is None else options.integer("eval_batch_size", eval_batch_size),
        None if split_seed is None else options.counter("split_seed", split_seed),
        plain_videos("exclude", exclude),
    )
