"""Reading a skeleton file, and choosing its actors."""

import zipfile

import numpy as np
import pytest

from ntukit._build.readers.skeleton import parse_tracks, read_skeleton
from ntukit._core.errors import SourceError

from bodies import as_stored, body, skeleton_file

ANN, BO = body(-0.8, height=1.8), body(0.8, seed=1)
CHAIR, TABLE = body(2, height=0.5, width=0.3), body(2, height=0.9, width=1.4)
SOUND = skeleton_file([{0: ANN}, {}, {0: ANN, 1: BO}])


def assert_actors(frames, *expected):
    """Each actor is given as its body, or None, for each frame."""
    stored = [[np.zeros((25, 4)) if b is None else as_stored(b) for b in each] for each in expected]
    found = read_skeleton(skeleton_file(frames))
    np.testing.assert_allclose(found, np.reshape(stored, (-1, len(frames), 25, 4)), rtol=1e-6)


def test_an_actor_keeps_its_slot_whatever_the_order_of_the_bodies():
    frames = [{1: BO, 0: ANN} if t % 3 else {0: ANN, 1: BO} for t in range(20)]
    assert_actors(frames, [ANN] * 20, [BO] * 20)


@pytest.mark.parametrize("first", [ANN, BO])
def test_actors_that_get_new_ids_keep_their_slots(first):
    later = {2: first, 3: BO if first is ANN else ANN}
    frames = [{0: ANN, 1: BO}] * 15 + [{}] * 2 + [later] * 15
    assert_actors(frames, *([each] * 15 + [None] * 2 + [each] * 15 for each in (ANN, BO)))


def test_a_newcomer_does_not_take_the_slot_of_an_actor_who_is_lost_for_a_while():
    frames = [{0: ANN}] * 15 + [{1: BO}] * 5 + [{1: BO, 2: ANN}] * 15
    assert_actors(frames, [ANN] * 15 + [None] * 5 + [ANN] * 15, [None] * 15 + [BO] * 20)


def test_actors_who_come_back_elsewhere_make_the_shortest_jumps_together():
    left, right = body(-1.7, height=1.8), body(-0.1, height=2)
    frames = [{0: ANN, 1: BO}] * 15 + [{2: right, 3: left}] * 15
    assert_actors(frames, [BO] * 15 + [right] * 15, [ANN] * 15 + [left] * 15)


def test_a_body_that_has_two_ids_for_a_while_is_one_actor():
    frames = [{0: ANN}] * 15 + [{0: ANN, 2: ANN}] * 2 + [{2: ANN}] * 15
    assert_actors(frames, [ANN] * 32)
    assert_actors([{**each, 1: BO} for each in frames], [ANN] * 32, [BO] * 32)


@pytest.mark.parametrize("ghost", [CHAIR, TABLE])
def test_furniture_is_no_actor(ghost):
    assert_actors([{0: ghost, 1: BO}] * 20, [BO] * 20)
    assert_actors([{0: ghost, 1: BO, 2: ANN}] * 3, [ANN] * 3, [BO] * 3)


def test_a_flicker_and_a_third_person_are_no_actors():
    assert_actors([{0: ANN}] + [{1: BO}] * 29, [None] + [BO] * 29)
    assert_actors([{0: body(height=1.1), 1: BO, 2: ANN}] * 20, [ANN] * 20, [BO] * 20)


def test_a_person_who_lies_alone_is_an_actor_and_nobody_is_none():
    assert_actors([{0: TABLE}] * 20, [TABLE] * 20)
    assert_actors([{}] * 4)


def test_bodies_whose_ids_were_rounded_stay_apart():
    data = skeleton_file([{0: ANN, 1: BO}] * 3)
    assert (read_skeleton(data.replace(b"931102", b"931101")) == read_skeleton(data)).all()


@pytest.mark.parametrize(("field", "word"), [(3, b"NaN"), (4, b"-1E39"), (2, b"0"), (11, b"0")])
def test_a_joint_that_was_not_measured_is_absent(field, word):
    lines = [line.split() for line in SOUND.splitlines()]
    lines[4 + 7][field] = word
    expected = read_skeleton(SOUND)
    expected[0, 0, 7] = 0
    assert (read_skeleton(b"\n".join(map(b" ".join, lines))) == expected).all()


def test_a_file_as_windows_saves_it():
    saved = b"\xef\xbb\xbf" + SOUND.replace(b"\n", b" \r\n") + b"\r\n"
    assert (read_skeleton(saved) == read_skeleton(SOUND)).all()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (SOUND[:-2], "cut short, after 2 of its 3 frames"),
        (b"4" + SOUND[1:], "cut short, after 3 of its 4 frames"),
        (SOUND + b"0", "goes on after its 3 frames"),
        (SOUND.replace(b"\n25\n", b"\n20\n"), "frame 0 does not have 25 joints"),
        (SOUND.replace(b" 2\n", b" 7\n"), "state is not 0, 1 or 2"),
        (SOUND.replace(b"E-01", b"x"), "could not convert"),
        (b"<html>", "'<html>' in place of a count"),
        (b"\xff\xfe", "can't decode"),
        (b"99999999999", "past the limit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_file_gives_its_cause(data, cause):
    with pytest.raises(SourceError, match=cause):
        read_skeleton(data)


def test_the_real_files(real_data):
    files = {}
    for path in (real_data / "skeletons").glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            files.update({key[-29:-9]: archive.read(key) for key in archive.namelist()})
    parsed = {key: parse_tracks(data.decode().split()) for key, data in files.items()}
    skeletons = {key: read_skeleton(data) for key, data in files.items()}
    assert (len(files), sum(frames for frames, _ in parsed.values())) == (88, 7433)
    assert sum(len(t.frames) for _, tracks in parsed.values() for t in tracks) == 9136
    pairs = [key for key in files if int(key[-3:]) in (*range(50, 61), *range(106, 121))]
    assert [len(skeletons[key]) for key in pairs] == [2] * 24
    haunted = [key for key in files if key not in pairs and len(parsed[key][1]) > 1]
    assert (len(haunted), sum(len(skeletons[key]) == 1 for key in haunted)) == (20, 16)
    (person,) = skeletons["S001C001P003R001A001"]
    assert 3200 < np.median(person[..., 2]) < 3600  # The chair stands at 4.3 m.
