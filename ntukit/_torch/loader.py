"""`ntukit.DataLoader`: torch's DataLoader on ntukit's threads."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory as pin_anything
from torch.utils.data.dataloader import default_collate

from ntukit._core import options
from ntukit._core.arrays import Array
from ntukit._core.errors import OptionError, warn
from ntukit._core.machine import cores_per_rank
from ntukit._core.pickled import Restoring
from ntukit._loading.batches import Request
from ntukit._loading.loader import default_threads, load, why_shuffling_is_slow
from ntukit._loading.preload import Preloaded
from ntukit._loading.window import DEFAULT_WINDOW, most_open
from ntukit._sampling.plan import StorePlan
from ntukit._sampling.sampler import why_no_clips
from ntukit._torch import passes
from ntukit._torch.clips import DatasetClips, find_clips
from ntukit._torch.memory import should_pin, tensors
from ntukit._torch.orders import WindowedBatches, is_sequential, is_shuffle
from ntukit._torch.own_class import OwnClips, ServedBatches, find_own_clips
from ntukit._torch.ranks import group_ranks


class DataLoader(Restoring, torch.utils.data.DataLoader):  # type: ignore[type-arg]
    """Takes the place of torch's DataLoader, with the same arguments and the same order.

    It makes the batches of a drop-in class, a `ClipDataset` or a `Subset` of one on threads.
    Any other dataset, and a subclass with its own `__getitem__`, runs in torch's own way.

    Examples:
        >>> loader = ntukit.DataLoader(dataset, batch_size=16, shuffle=True, window_videos=256)

    Args:
        dataset: A map-style dataset. The arguments up to `generator` are torch's.
        num_workers: The most threads, or processes, to use. It is cut to this rank's share of
            the cores. With 0, the loader chooses its number of threads.
        window_videos: Shuffle within a window of so many videos, and read each video once an
            epoch. Use it for a slow disk and data larger than RAM.
        preload: Bring the compressed videos into RAM, once per machine.
        **torch_options: Others that your torch knows, such as `prefetch_factor`.
    """

    __module__ = "ntukit"
    window_videos: int | None
    preload: bool
    _progress: dict[str, Any] | None = None  # of the newest pass
    _to_resume: dict[str, Any] | None = None
    _in_place_of: Mapping[str, str] = {}  # see `draws.states_of`
    _workers_left_out = 0  # for want of cores
    _serves = False  # whether it reads the videos for a code base's own class
    _preloaded: Preloaded | None = None  # for such a class

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        window_videos: int | None = None,
        preload: bool = False,
        **torch_options: Any,
    ) -> None:
        known = [*inspect.signature(super().__init__).parameters, "window_videos", "preload"]
        options.known_names("DataLoader", torch_options, known)
        clips = find_clips(dataset)
        if shuffle and clips is not None and not len(clips.base._maker.plan):
            raise OptionError(f"The dataset has no clips: {why_no_clips(clips.base._maker.plan)}")
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=min(options.integer("num_workers", num_workers, 0), cores_per_rank()),
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            **torch_options,
        )
        self._workers_left_out = int(num_workers) - self.num_workers
        if window_videos is not None:
            window_videos = options.integer("window_videos", window_videos)
        # Lightning reads both when it builds the loader again.
        vars(self).update(window_videos=window_videos, preload=options.flag("preload", preload))
        if clips is not None:
            self._set_up(clips)
        elif (own := find_own_clips(dataset)) is not None:
            self._set_up_own_class(own)
        elif option := next((key for key in ("window_videos", "preload") if vars(self)[key]), None):
            rule = (
                "left out, unless the dataset is ntukit's own, or has `videos` that lie in a store "
                "and an `index_map` of (video, start) pairs, or is a Subset of either"
            )
            options.refuse(option, getattr(self, option), rule)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("window_videos", "preload"):
            raise OptionError(f"{name} cannot be changed. Make a new DataLoader.")
        super().__setattr__(name, value)

    def _set_up(self, clips: DatasetClips) -> None:
        maker = clips.base._maker
        if self.window_videos:
            hidden = clips.subset is None and len(clips.base) != clips.base._count()
            self._set_up_window(None if hidden else clips, self.window_videos)
        if self.preload and not maker.block_with(videos := clips.all_videos()):
            maker.preloaded.append(Preloaded(maker.plan.catalog, maker.plan.needs(videos)))
        if self.preload:
            maker.plan.preload_skeletons()
        if not (self.window_videos or maker.preloaded or clips.base._warned_of_size):
            clips.base._warned_of_size = self._warn_if_slow(maker.plan, clips.all_videos())
        if clips.plain and (option := self._option_for_processes()):
            warn(f"{option} needs torch's own loader, which is slower. Leave it out for threads.")

    def _set_up_own_class(self, clips: OwnClips) -> None:
        if self.window_videos:
            self._set_up_window(clips, self.window_videos)
        if self.preload:
            self._preloaded = Preloaded(clips.catalog, clips.plan.needs(clips.all_videos()))
        self._serves = bool(self.window_videos or self.preload) and self.batch_sampler is not None
        if not self._serves:
            self._warn_if_slow(clips.plan, clips.all_videos())

    @property
    def _index_sampler(self) -> Any:
        """torch's own loader takes its indices from this."""
        batches = super()._index_sampler
        return ServedBatches(batches, self.dataset, self._preloaded) if self._serves else batches

    def _set_up_window(self, clips: DatasetClips | OwnClips | None, window: int) -> None:
        batches: Any = self.batch_sampler
        if clips is None:
            cause = "the dataset's own __len__ hides which video each item comes from"
        elif is_shuffle(batches):
            vars(self)["batch_sampler"] = WindowedBatches(
                batches.sampler, batches.batch_size, batches.drop_last, self.dataset, window
            )
            return
        elif not is_sequential(batches):
            cause = "a window changes the order, and this sampler or batch_sampler fixes its own"
        elif (needed := most_open(clips.videos(list(batches.sampler)))) > window:
            cause = f"this fixed order needs {needed:,} videos at once"
        else:
            return
        raise OptionError(
            f"window_videos={window} cannot be honoured: {cause}. Use shuffle=True or a "
            "DistributedSampler with it, or use preload=True."
        )

    def _warn_if_slow(self, plan: StorePlan, videos: Array) -> bool:
        if is_sequential(self.batch_sampler) or group_ranks().rank:
            return False
        if why := why_shuffling_is_slow(plan, videos, "The dataset"):
            warn(
                f"{why} give the DataLoader window_videos={DEFAULT_WINDOW}. "
                "Run `ntukit bench` to measure it."
            )
        return bool(why)

    def _option_for_processes(self) -> str | None:
        """An option that only torch's own machinery can honour."""
        init = getattr(self.worker_init_fn, "func", self.worker_init_fn)
        seeds_only = getattr(init, "__name__", "") == "pl_worker_init_function"  # Lightning's
        needs = {
            "worker_init_fn": self.num_workers and init and not seeds_only,
            "multiprocessing_context": self.multiprocessing_context,
            "pin_memory_device": getattr(self, "pin_memory_device", ""),
            "batch_size=None": self.batch_sampler is None,
        }
        return next((option for option, needed in needs.items() if needed), None)

    def _on_threads(self) -> DatasetClips | None:
        """None if the batches are made in torch's own way."""
        clips = find_clips(self.dataset)
        return clips if clips and clips.plain and not self._option_for_processes() else None

    def state_dict(self) -> dict[str, Any]:
        """How far the newest pass has come on this rank, as plain Python values."""
        if clips := self._on_threads():
            return passes.save(self, clips)
        if (trainer := passes.saving_trainer()) is None:
            self._warn_of_new_pass()
        return {"ended": passes.has_ended_epoch(trainer, self)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass the rest of the saved one. A state that does not fit is refused."""
        if clips := self._on_threads():
            passes.restore(self, clips, state)
        elif not state.get("ended"):
            self._warn_of_new_pass()

    def _warn_of_new_pass(self) -> None:
        cause = self._option_for_processes() or f"the dataset, a {type(self.dataset).__name__},"
        warn(
            f"This loader cannot resume exactly, because {cause} needs torch's own loader. After "
            "load_state_dict, it begins a new pass."
        )

    def __iter__(self) -> Any:
        if (clips := self._on_threads()) is None:
            if isinstance(self._iterator, int):  # See `SamplerPass._open`.
                self._iterator = None
            return super().__iter__()
        # As in torch's workers, a pass does not see what is assigned to the dataset meanwhile.
        clips = clips._replace(base=copy.copy(clips.base))
        order = passes.SamplerPass(self, clips)
        return _Pass(order.run(functools.partial(self._feed, clips.base)), self.__len__)

    def _feed(self, base: Any, requests: Generator[Request]) -> Generator[Any]:
        pin, own = should_pin(bool(self.pin_memory)), self.collate_fn is not default_collate
        memory, threads = tensors(pin and not own), self.num_workers or default_threads()
        ahead = self.prefetch_factor or 2
        batches = load(base._maker, requests, memory, threads, ahead, self.timeout)
        with contextlib.closing(batches):
            for batch in batches:
                result = self.collate_fn(base._items(batch)) if own else base._collated(batch)
                yield pin_anything(result) if pin else result


class _Pass:
    """An iterator with the `len` and the `next` method that scripts for older torch use."""

    def __init__(self, batches: Generator[Any], length: Callable[[], int]) -> None:
        self._batches, self._length = batches, length

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    next = __next__

    def __len__(self) -> int:
        return self._length()
