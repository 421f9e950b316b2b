"""The converter and the loader that the papers' code uses, step for step.

They load pickles without a guard, so give them only files that `convert` wrote.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ntukit import ClipConfig, Store, compat


def convert(folder: Path, out: Path) -> None:
    """Turn a folder of PNGs into one `.npz`."""
    import matplotlib.image

    paths = sorted(folder.glob("*.png"))
    clouds = np.empty(len(paths), object)
    for t, path in enumerate(paths):
        image = matplotlib.image.imread(path)  # float32 millimetres / 65535
        rows, columns = np.nonzero(image)
        z = image[rows, columns]
        clouds[t] = np.stack([(columns - 256) / 280 * z, (rows - 212) / 280 * z, z], axis=-1)
    np.savez_compressed(out, data=clouds)


def clip_index(lengths: Sequence[int], config: ClipConfig) -> list[tuple[int, int]]:
    """Each clip's video and start."""
    reach = config.frame_step * (config.frames_per_clip - 1)
    return [
        (video, start)
        for video, length in enumerate(lengths)
        for start in range(0, length - reach, config.clip_stride)
    ]


def _resample(cloud: NDArray[np.float64], wanted: int) -> NDArray[np.float64]:
    if len(cloud) > wanted:
        chosen = np.random.choice(len(cloud), size=wanted, replace=False)
    else:
        copies, rest = divmod(wanted, len(cloud))
        extra = np.random.choice(len(cloud), size=rest, replace=False)
        chosen = np.concatenate([np.arange(len(cloud))] * copies + [extra])
    return cloud[chosen, :]


class LegacyLoader:
    """A map-style dataset that inflates and scales a whole video for each clip."""

    load: Any = staticmethod(np.load)

    def __init__(
        self, files: Sequence[Path], lengths: Sequence[int], config: ClipConfig, train: bool
    ) -> None:
        self.videos, self.config, self.train = files, config, train
        self.index_map = clip_index(lengths, config)

    def __len__(self) -> int:
        return len(self.index_map)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int, int]:
        config, (position, start) = self.config, self.index_map[index]
        video = self.load(self.videos[position], allow_pickle=True)["data"] * 100
        clouds = (video[start + i * config.frame_step] for i in range(config.frames_per_clip))
        clip = np.array([_resample(cloud, config.num_points) for cloud in clouds])
        if config.normalize == "unit_ball":
            flat = clip.reshape(-1, 3)
            centre = flat.mean(axis=0)
            clip = (clip - centre) / np.sqrt(((flat - centre) ** 2).sum(axis=1)).max()
        if self.train and config.scale_range:
            clip = clip * np.random.uniform(*config.scale_range, size=3)
        return clip.astype(np.float32), int(self.videos[position].stem[-3:]) - 1, position


class LoaderOnStore(LegacyLoader):
    """The same class after the change of one call."""

    load: Any = staticmethod(compat.load)

    def __init__(self, store: Store, names: Sequence[str], config: ClipConfig, train: bool) -> None:
        files = [Path(store.path, f"{name}.npz") for name in names]
        super().__init__(files, [store[name].num_frames for name in names], config, train)


class LegacyMsrLoader:
    """The training side of MSR-Action3D, with every video in RAM."""

    def __init__(self, videos: Sequence[Sequence[NDArray[np.float64]]], frames: int) -> None:
        self.videos, self.config = videos, ClipConfig.preset("msr", frames_per_clip=frames)
        self.index_map = clip_index([len(video) for video in videos], self.config)

    def __len__(self) -> int:
        return len(self.index_map)

    def __getitem__(self, index: int) -> tuple[NDArray[np.float32], int]:
        config, (position, start) = self.config, self.index_map[index]
        clouds = self.videos[position][start : start + config.frames_per_clip]
        clip = np.array([_resample(cloud, config.num_points) for cloud in clouds])
        clip = clip * np.random.uniform(0.9, 1.1, size=3) / 300
        return clip.astype(np.float32), position
