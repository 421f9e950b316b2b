import inspect
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import ntukit
from ntukit import ClipConfig, NtukitWarning, compat

from benchmarks.legacy import LegacyLoader
from helpers import cloud, name, store_of, video, write_npz

LISTED = [name(2, 1), name(3, 2), name(2, 2), name(1, 3), name(2, 1)]
TRAIN = [key for key in LISTED if key != name(3, 2)]
KEYWORDS = [("protocol", None), ("config", None), ("transform", None)]
CLASSES = [
    compat.pstnet.NTU60Subject,
    compat.p4transformer.NTU60Subject,
    compat.mast_pre.NTU60Subject,
    compat.CLRNTU60Subject,
]


@pytest.fixture
def meta(tmp_path, videos):
    (tmp_path / "a.list").write_text("".join(f"{key} {len(videos[key])}\n" for key in LISTED))
    return str(tmp_path / "a.list")


@pytest.mark.parametrize("cls", CLASSES)
def test_the_legacy_arguments(cls):
    expected = {"frames_per_clip": 23, "step_between_clips": 2, "num_points": 2048}
    expected.update({"step_between_frames": 2} if cls in CLASSES[2:] else {})
    found = [(key, p.default) for key, p in inspect.signature(cls.__init__).parameters.items()][1:]
    assert [key for key, _ in found[:2]] == ["root", "meta"]
    assert found[2:] == [*expected.items(), ("train", True), *KEYWORDS]


@pytest.mark.parametrize("cls", CLASSES)
def test_the_legacy_attributes_order_and_tuple(store, meta, cls):
    dataset = cls(str(store.path), meta, 4, 3, 16)
    last_starts = {0: 16, 3: 16} if cls in CLASSES[:2] else {0: 19, 2: 2, 3: 19}
    expected = [(video, s) for video, last in last_starts.items() for s in range(0, last + 1, 3)]
    assert (dataset.videos, dataset.labels, dataset.num_classes) == (TRAIN, [0, 1, 2, 0], 3)
    assert dataset.index_map == expected
    assert (dataset.index_map[-1], dataset.index_map[1:3]) == (expected[-1], expected[1:3])
    clip, *rest = dataset[len(dataset) - 1]
    assert (type(clip), clip.dtype, clip.shape) == (np.ndarray, np.float32, (4, 16, 3))
    assert rest == ([3] if cls is compat.CLRNTU60Subject else [0, 3])


@pytest.mark.parametrize("cls", CLASSES)
def test_the_test_side_has_the_legacy_loaders_points(store, videos, meta, tmp_path, cls):
    """With N twice P, the legacy loader draws nothing at random."""
    key = name(3, 2)
    points = 2 * np.count_nonzero(videos[key][0])
    dataset = cls(store.path, meta, 3, 2, points, train=False)
    normalize = "none" if cls is CLASSES[0] else "unit_ball"
    config = ClipConfig(frames_per_clip=3, num_points=points, normalize=normalize)
    files = [write_npz(tmp_path, key, [cloud(image) for image in videos[key]])]
    legacy = LegacyLoader(files, [len(videos[key])], config, train=False)
    assert len(dataset) == len(legacy) == 2
    for index in range(2):
        np.testing.assert_allclose(dataset[index][0], legacy[index][0], atol=3e-6)


@pytest.mark.parametrize("workers", [0, 2])
def test_new_draws_each_epoch_that_repeat_under_a_seed(store, meta, workers):
    def two_epochs():
        torch.manual_seed(0)
        dataset = compat.CLRNTU60Subject(store.path, meta, 4, num_points=16)
        loader = DataLoader(dataset, 32, num_workers=workers)
        return [clips.numpy().tobytes() for _ in range(2) for clips, _ in loader]

    assert len(set(two_epochs())) == 2
    assert two_epochs() == two_epochs()


def test_a_subclass_is_not_bypassed_in_a_dataloader(store, meta):
    class Mine(compat.pstnet.NTU60Subject):
        def __getitem__(self, index):
            return super().__getitem__(index)[0][:1]

    assert next(iter(DataLoader(Mine(store.path, meta, 4, 2, 16), 3))).shape == (3, 1, 16, 3)


@pytest.fixture(scope="module")
def both_releases(tmp_path_factory):
    names = [name(1, 1), name(3, 2, camera=2), name(45, 61, setup=18), name(44, 62, setup=19)]
    return store_of(tmp_path_factory.mktemp("ntu120"), {key: video(0) for key in names}), names


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    ("protocol", "train", "test"),
    [
        ("ntu60-xsub", [0], [1]),
        (None, [0], [1]),
        ("ntu60-xview", [1], [0]),
        ("ntu120-xsub", [0, 2], [1, 3]),
        ("ntu120-xset", [2], [0, 1, 3]),
    ],
)
def test_a_protocol_chooses_the_sides(both_releases, cls, protocol, train, test):
    store, names = both_releases
    for side, expected in ((True, train), (False, test)):
        with warnings.catch_warnings():
            warnings.simplefilter("error", NtukitWarning)
            warnings.filterwarnings("ignore", "These frames have 64 x 48 pixels")
            dataset = cls(store.path, None, 2, train=side, protocol=protocol)
        assert dataset.videos == [names[i] for i in expected]
        assert dataset.num_classes == max(int(key[-3:]) for key in dataset.videos)


def test_a_list_that_the_legacy_rule_would_split_wrongly_needs_a_protocol(both_releases, tmp_path):
    store, names = both_releases
    (tmp_path / "a.list").write_text("\n".join(names))
    with pytest.raises(ValueError, match=r"1 video of NTU120's training.*protocol='ntu120-xsub'"):
        CLASSES[0](store.path, tmp_path / "a.list", 2, train=False)


@pytest.mark.parametrize("cls", CLASSES)
@pytest.mark.parametrize(
    ("setting", "value"), [("num_points", 9), ("frames_per_clip", 2), ("step_between_clips", 3)]
)
def test_assigning_a_setting_gives_what_the_argument_gives(store, cls, setting, value):
    arguments = {"frames_per_clip": 4, "num_points": 16, "train": False}
    changed = cls(store.path, None, **arguments)
    setattr(changed, setting, value)
    made = cls(store.path, None, **{**arguments, setting: value})
    assert (len(changed), changed.index_map) == (len(made), made.index_map)
    np.testing.assert_array_equal(changed[-1][0], made[-1][0])


def test_assigning_train_videos_labels_and_index_map(store, meta):
    dataset = CLASSES[0](store.path, meta, 4, 2, 16)
    dataset.train = False
    assert (dataset.videos, dataset[3][0].tobytes()) == (TRAIN, dataset[3][0].tobytes())
    expected = dataset[3][0]
    dataset.index_map, dataset.labels = dataset.index_map[3::5], [7, 8, 9, 10]
    assert (len(dataset), dataset[0][1:], dataset[-1][1:]) == (4, (7, 0), (10, 3))
    np.testing.assert_array_equal(dataset[0][0], expected)
    with pytest.warns(NtukitWarning, match="resets labels and index_map"):
        dataset.videos = [name(1, 3)]
    assert (dataset.index_map, dataset.labels) == ([(0, 0), (0, 2)], [2])


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("num_points", 0),
        ("step_between_clips", 1.5),
        ("protocol", "ntu60-xview"),
        ("index_map", [(0, 1)]),
        ("index_map", [(0, 20)]),
        ("index_map", [(4, 0)]),
    ],
)
def test_an_assignment_that_cannot_take_effect_is_refused_and_changes_nothing(
    store, meta, setting, value
):
    dataset = CLASSES[0](store.path, meta, 4, 2, 16)
    before = dict(vars(dataset))
    with pytest.raises(ValueError, match=setting):
        setattr(dataset, setting, value)
    assert all(vars(dataset)[key] is before[key] for key in before)


def test_no_order_of_edits_gives_a_clip_another_videos_label(store):
    dataset = CLASSES[0](store.path, None, 4, 2, 16, train=False)
    expected = [(points.tobytes(), label) for points, label, _ in dataset]
    batches = iter(ntukit.DataLoader(dataset))
    names = dataset.videos = dataset.videos[::-1]
    assert [(points.numpy().tobytes(), label) for points, label, _ in batches] == expected
    names.reverse()
    dataset.videos = iter(dataset.videos)
    assert {(points.tobytes(), label) for points, label, _ in dataset} == set(expected)
    dataset.videos.reverse()
    with pytest.raises(ValueError, match="videos was edited in place"):
        dataset.num_points = 8


def test_lists_that_no_longer_agree_are_refused_and_anothers_index_map_is_taken(store, meta):
    dataset, other = (CLASSES[0](store.path, meta, 4, step, 16) for step in (2, 4))
    dataset.index_map = other.index_map
    assert len(dataset) == len(other)
    del dataset.videos[0]
    with pytest.raises(ValueError, match="videos was edited in place"):
        dataset[0]
    other.labels = [1, 2]
    with pytest.raises(ValueError, match="labels has 2 items, for 4 videos"):
        other[0]
