from collections import Counter

import pytest

import ntukit

from helpers import name

NAMES = [name(s, a, camera=c) for s in (1, 2, 3, 4, 17) for a in (1, 2, 3) for c in (1, 2, 3)]


@pytest.mark.parametrize(
    ("video", "sides"),
    [
        (name(1, 2, setup=1, camera=1), ["train", "test", "train", "test", "train"]),
        (name(3, 7, setup=2, camera=2), ["test", "train", "test", "train", "test"]),
        (name(8, 55, setup=1, camera=3), ["train", "train", "train", "test", "exemplars"]),
        (name(8, 61, setup=18, camera=3), [None, None, "train", "train", "exemplars"]),
        (name(103, 120, setup=31), [None, None, "train", "test", "train"]),
        (name(104, 115, setup=32), [None, None, "test", "train", "test"]),
    ],
)
def test_sides(video, sides):
    protocols = ["ntu60-xsub", "ntu60-xview", "ntu120-xsub", "ntu120-xset", "ntu120-oneshot"]
    for protocol, side in zip(protocols, sides):
        found = {
            key: value for key, value in vars(ntukit.split([video], protocol)).items() if value
        }
        assert found == ({side: [video]} if side else {})


def test_order_and_repeats_are_kept():
    names = [name(2), name(1), name(3), name(2)]
    assert ntukit.split(names, "ntu60-xsub").train == [name(2), name(1), name(2)]


def test_validation_subjects_come_out_of_training_only():
    whole, held = (ntukit.split(NAMES, "ntu60-xview", val_subjects=s) for s in (None, [4, 17]))
    assert (whole.val, held.test) == ([], whole.test)
    assert held.val == [n for n in whole.train if n[9:12] in ("004", "017")]
    assert held.train == [n for n in whole.train if n not in held.val]


def test_a_labelled_fraction_is_seeded_balanced_and_nested():
    whole = ntukit.split(NAMES)
    half, quarter = (ntukit.split(NAMES, labelled_fraction=f, seed=1) for f in (0.5, 0.25))
    assert Counter(n[-3:] for n in half.train) == {"001": 6, "002": 6, "003": 6}
    assert (sorted(half.train + half.unlabelled), half.test) == (sorted(whole.train), whole.test)
    assert set(quarter.train) < set(half.train)
    assert ntukit.split(NAMES[::-1], labelled_fraction=0.5, seed=1).train == half.train[::-1]
    assert ntukit.split(NAMES, labelled_fraction=0.5, seed=2).train != half.train
    assert len(ntukit.split(NAMES, labelled_fraction=0.001).train) == 3


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"protocol": "xsub"}, "protocol='xsub': must be one of 'ntu60-xsub'"),
        ({"val_subjects": [3]}, r"training side of ntu60-xsub, unlike \[3\]"),
        ({"val_subjects": 4}, "val_subjects=4"),
        ({"labelled_fraction": 0}, "labelled_fraction=0"),
        ({"names": ["video.avi"]}, "'video.avi' is not an NTU video name"),
    ],
)
def test_bad_options(options, text):
    with pytest.raises(ValueError, match=text):
        ntukit.split(**{"names": NAMES, **options})
