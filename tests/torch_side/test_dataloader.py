"""`ntukit.DataLoader` beside torch's own."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data.distributed import DistributedSampler

import ntukit
from ntukit.compat import CLRNTU60Subject
from ntukit.compat.pstnet import NTU60Subject

TRAIN_CLIPS, TRAIN_VIDEOS = 48, 8


class Doubled(NTU60Subject):
    def __getitem__(self, index):
        clip, label, video = super().__getitem__(index)
        return 2 * clip, label + 100, video


class Backwards(data.Subset):
    def __getitem__(self, index):
        return super().__getitem__(-1 - index)

    def __getitems__(self, indices):
        return [self[index] for index in indices]


def legacy(store, train=False, cls=NTU60Subject):
    """With `train=False` afterwards, the training videos give the same points each time."""
    dataset = cls(store.path, None, 4, 2, 16)
    dataset.train = train
    return dataset


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return type(value), [plain(each) for each in value]
    if isinstance(value, (torch.Tensor, np.ndarray)):
        return type(value), value.dtype, value.tolist()
    return type(value), value


def epochs(loader, count=1, seed=0):
    torch.manual_seed(seed)
    return [[plain(batch) for batch in loader] for _ in range(count)]


def running():
    threads = [each for each in threading.enumerate() if each.name.startswith("ntukit-sample")]
    return len(threads), len(multiprocessing.active_children())


DATASETS = {
    "drop-in": legacy,
    "no label": lambda store: legacy(store, cls=CLRNTU60Subject),
    "ClipDataset": lambda store: ntukit.ClipDataset(
        ntukit.ClipSampler(store, ntukit.ClipConfig(frames_per_clip=4, num_points=8, num_views=2)),
        transform=lambda clip, rng: clip + rng.random(),
    ),
    "subsets": lambda store: data.Subset(data.Subset(legacy(store), range(47, 2, -2)), [5, 1, -1]),
    "subclass": lambda store: legacy(store, cls=Doubled),
    "subset's subclass": lambda store: Backwards(legacy(store), [5, 9, 30]),
    "concatenated": lambda store: legacy(store) + legacy(store),
}
ARGUMENTS = {
    "none": lambda _: {},
    "shuffled": lambda _: {"batch_size": 5, "shuffle": True},
    "drop_last": lambda _: {"batch_size": 2, "drop_last": True},
    "generator": lambda _: {"shuffle": True, "generator": torch.Generator().manual_seed(3)},
    "weighted": lambda d: {"sampler": data.WeightedRandomSampler(np.arange(len(d)), 9)},
    "distributed": lambda d: {"batch_size": 2, "sampler": DistributedSampler(d, 3, 1)},
    "batch_sampler": lambda _: {"batch_sampler": [[2, 0], [1], [0, 0, 2]]},
    "collate_fn": lambda _: {"batch_size": 2, "collate_fn": lambda items: items[::-1]},
    "unbatched": lambda _: {"batch_size": None},
}


@pytest.mark.parametrize("arguments", ARGUMENTS)
@pytest.mark.parametrize("kind", DATASETS)
def test_its_first_pass_yields_what_torchs_does(store, kind, arguments):
    dataset = DATASETS[kind](store)
    ours, theirs = (
        cls(dataset, **ARGUMENTS[arguments](dataset))
        for cls in (ntukit.DataLoader, data.DataLoader)
    )
    assert isinstance(ours, data.DataLoader)
    assert epochs(ours) == epochs(theirs)
    assert (ours.dataset, len(ours), len(iter(ours))) == (dataset, len(theirs), len(iter(theirs)))


@pytest.mark.parametrize("options", [{}, {"window_videos": 3}, {"preload": True}])
def test_runs_repeat_under_a_seed_on_any_threads_and_epochs_differ(store, options):
    def run(seed, workers):
        loader = ntukit.DataLoader(legacy(store, True), 7, True, num_workers=workers, **options)
        return epochs(loader, 2, seed)

    first, second = run(0, 0)
    assert [first, second] == run(0, 1) == run(0, 32)
    assert first != second != run(1, 0)[1]


def test_training_points_are_new_each_epoch_and_for_a_repeated_index(store):
    loader = ntukit.DataLoader(legacy(store, True), batch_sampler=[[3, 3], [3]])
    clips = [clip for _ in range(2) for batch in loader for clip in batch[0].numpy()]
    assert len({clip.tobytes() for clip in clips}) == 6


def test_a_clip_datasets_epoch_is_honoured(store, config):
    sampler = ntukit.ClipSampler(store, config, train=True)
    dataset = ntukit.ClipDataset(sampler)
    dataset.set_epoch(4)
    batch = iter(ntukit.DataLoader(dataset, 3)).next()
    np.testing.assert_array_equal(batch["points"], sampler.sample_batch(range(3), 4))


def test_an_endless_sampler_is_honoured(store):
    loader = ntukit.DataLoader(legacy(store), 2, sampler=itertools.cycle([0, 47, 9]))
    videos = [video.tolist() for _, _, video in itertools.islice(loader, 3)]
    assert videos == [[0, 8], [1, 0], [8, 1]]


@pytest.mark.parametrize(("kind", "on_threads"), [("subsets", True), ("subclass", False)])
def test_32_workers_start_no_more_than_the_cores_and_break_stops_them(store, kind, on_threads):
    for _ in ntukit.DataLoader(DATASETS[kind](store), num_workers=32):
        threads, processes = running()
        break
    assert (bool(threads), bool(processes)) == (on_threads, not on_threads)
    assert threads + processes <= os.cpu_count()
    assert running() == (0, 0)


def clips_seen(loader):
    """A dataset that does not train gives each clip the same points, which so tell it apart."""
    return [clip.tobytes() for batch in loader for clip in batch[0].numpy()]


@pytest.mark.parametrize("cls", [NTU60Subject, Doubled])
@pytest.mark.parametrize("options", [{"window_videos": 2}, {"preload": True}])
def test_each_video_is_read_once_and_each_clip_comes_once(store, reads, cls, options):
    dataset = legacy(store, cls=cls)
    expected = clips_seen(data.DataLoader(dataset, 9))
    loader = ntukit.DataLoader(dataset, 5, shuffle=True, **options)
    found = clips_seen(loader)
    assert (sorted(found), len(reads), len(loader)) == (sorted(expected), TRAIN_VIDEOS, 10)
    assert found != expected


def test_the_window_bounds_the_open_videos_of_a_subset_and_follows_a_new_setting(store):
    dataset = legacy(store)
    loader = ntukit.DataLoader(data.Subset(dataset, range(0, 48, 2)), 4, True, window_videos=2)
    seen = [video for _, _, videos in loader for video in videos.tolist()]
    assert sorted(seen) == [video for video, _ in dataset.index_map[::2]]
    assert max(len(set(seen[: i + 1]) & set(seen[i:])) for i in range(len(seen))) == 2
    loader = ntukit.DataLoader(dataset, 1, True, window_videos=2)
    dataset.frames_per_clip = 2
    assert len(set(clips_seen(loader))) == len(loader) == len(dataset) > TRAIN_CLIPS


@pytest.mark.parametrize("as_batch_sampler", [False, True])
def test_a_window_shards_by_the_samplers_rank_and_follows_its_epoch(store, as_batch_sampler):
    def run(rank, epoch):
        sampler = DistributedSampler(dataset, 2, rank)
        arguments = {"batch_size": 4, "sampler": sampler}
        if as_batch_sampler:
            arguments = {"batch_sampler": data.BatchSampler(sampler, 4, False)}
        loader = ntukit.DataLoader(dataset, window_videos=2, **arguments)
        sampler.set_epoch(epoch)
        assert len(list(loader)) == len(loader)
        return clips_seen(loader)

    dataset = legacy(store)
    first, second = run(0, 5), run(1, 5)
    assert len(first) == len(second) == len({*first, *second}) / 2 > 0.45 * TRAIN_CLIPS
    assert run(0, 5) == first != run(0, 6)


def test_evaluation_reads_each_video_once_unasked(store, reads):
    assert len(list(ntukit.DataLoader(legacy(store), 2))) == 24
    assert len(reads) == TRAIN_VIDEOS


@pytest.mark.skipif(sys.platform != "linux", reason="memory files are Linux's")
@pytest.mark.parametrize("cls", [NTU60Subject, Doubled])
def test_a_preloaded_dataset_needs_no_disk(own_store, cls):
    expected = clips_seen(data.DataLoader(legacy(own_store, cls=cls), 9))
    start = {"multiprocessing_context": "fork"} if cls is Doubled else {}  # Not Python 3.14's way.
    loader = ntukit.DataLoader(legacy(own_store, cls=cls), 9, num_workers=1, preload=True, **start)
    for path in own_store.path.glob("parts/*/stream/c/0"):
        path.write_bytes(b"")
    assert clips_seen(loader) == expected


@pytest.mark.parametrize(
    ("kind", "arguments", "text"),
    [
        ("drop-in", {"window_videos": 0}, "window_videos=0: must be"),
        ("drop-in", {"preload": "yes"}, "preload='yes': must be"),
        ("drop-in", {"window_videos": 2, "sampler": [3, 1]}, "fixes its own"),
        ("drop-in", {"window_videos": 2, "batch_sampler": [[3, 1]]}, "fixes its own"),
        ("scattered", {"window_videos": 1}, "needs 2 videos at once"),
        ("concatenated", {"window_videos": 2}, "window_videos=2: must be left out"),
        ("concatenated", {"preload": True}, "preload=True: must be left out"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(store, kind, arguments, text):
    make = DATASETS.get(kind, lambda store: data.Subset(legacy(store), [0, 47, 1]))
    with pytest.raises(ValueError, match=text):
        ntukit.DataLoader(make(store), **arguments)


def test_worker_init_fn_is_honoured_by_processes_with_a_warning(store, tmp_path):
    with pytest.warns(ntukit.NtukitWarning, match="worker_init_fn needs torch's own loader"):
        loader = ntukit.DataLoader(
            legacy(store), 48, num_workers=1, worker_init_fn=Toucher(tmp_path / "called")
        )
    assert (len(list(loader)), (tmp_path / "called").exists()) == (1, True)


class Toucher:
    def __init__(self, path):
        self.path = path

    def __call__(self, worker):
        self.path.touch()


def test_timeout(store, config):
    slow = ntukit.ClipDataset(
        ntukit.ClipSampler(store, config), lambda clip, _: time.sleep(0.2) or clip
    )
    with pytest.raises(RuntimeError, match="timed out"):
        list(ntukit.DataLoader(slow, num_workers=1, timeout=0.01))


@pytest.mark.parametrize("collate_fn", [None, lambda items: data.dataloader.default_collate(items)])
@pytest.mark.parametrize("pin", [False, True])
def test_cuda_is_left_alone_unless_memory_is_pinned(store, fake_cuda, pin, collate_fn):
    fake_cuda.current.device = 2
    batch = next(iter(ntukit.DataLoader(legacy(store), 3, pin_memory=pin, collate_fn=collate_fn)))
    assert (fake_cuda.devices_of(batch), fake_cuda.touched) == ({2 if pin else None}, pin)


def test_data_larger_than_ram_is_reported_once(store, monkeypatch):
    dataset, other, preloaded = (legacy(store, True) for _ in range(3))
    ntukit.DataLoader(preloaded, preload=True)
    monkeypatch.setattr("ntukit._store.video_bytes.available_memory", lambda: 1500)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ntukit.DataLoader(other, shuffle=True, window_videos=3)
        ntukit.DataLoader(preloaded, shuffle=True, preload=True)
        for _ in range(2):
            list(ntukit.DataLoader(dataset, 48, shuffle=True))
    (message,) = [str(each.message) for each in caught if "RAM" in str(each.message)]
    assert all(text in message for text in ("1.5 kB of RAM", "window_videos=256"))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_workers_find_the_kernels_compiled(store):
    code = """
import sys, numba.core.dispatcher, torch
from ntukit.compat.pstnet import NTU60Subject
dataset = NTU60Subject(sys.argv[1], None, 4, 2, 16)
numba.core.dispatcher.Dispatcher.compile = numba.cfunc = None
loader = torch.utils.data.DataLoader(dataset, 8, num_workers=2, multiprocessing_context="fork")
print(len(list(loader)))
"""
    assert subprocess.check_output([sys.executable, "-c", code, store.path]) == b"6\n"


def test_a_window_follows_indices_that_change_between_epochs(store):
    subset = data.Subset(legacy(store), [0, 1, 2])
    sampler = data.SubsetRandomSampler([0, 1])
    loader = ntukit.DataLoader(subset, sampler=sampler, window_videos=2)
    for subset.indices, sampler.indices in (([9, 20, 40], [0, 2]), ([5, 6, 7, 30], [1, 2, 3])):
        expected = sorted(subset[i][0].tobytes() for i in sampler.indices)
        assert (len(loader), sorted(clips_seen(loader))) == (len(expected), expected)


def test_persistent_workers_give_new_points_in_each_pass(store):
    loader = ntukit.DataLoader(legacy(store, True), 48, num_workers=1, persistent_workers=True)
    assert len({clips_seen(loader)[0] for _ in range(3)}) == 3


def test_threads_run_ahead_of_any_sampler(store):
    taken = []
    batches = (taken.append(i) or range(32) for i in range(20))
    loader = iter(ntukit.DataLoader(legacy(store), batch_sampler=batches))
    assert len(list(itertools.islice(loader, 5))) < len(taken)
