"""Each kernel beside its twin, and the distribution of the draw."""

import itertools
from collections import Counter

import numpy as np
import pytest

import ntukit
from ntukit._core.random import add_noise, draw_distinct, make_deck, make_keys, word
from ntukit._sampling.kernels.finish import add_jitter, finish_clip, finish_of, jitter_of
from ntukit._sampling.kernels.pick import pick_farthest, pick_random
from ntukit._search.axes import axes_of

import twins

DECK = make_deck(10_000)  # Shared, as a thread's is between its frames.
KEYS = make_keys(0, np.arange(24_000))


def draw(kernel, key, total, count):
    picks = np.empty(count, np.uint32)
    kernel(key, total, picks, DECK if total < len(DECK) else make_deck(total), ())
    return picks.tolist()


def test_the_generator_is_splitmix64():
    assert [word(np.uint64(0), i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]
    assert make_keys(2**64 - 1, 5) == twins.word(twins.word(0, 2**64 - 1), 5)


@pytest.mark.parametrize("total", [1, 7, 63, 64, 65, 1000])
def test_picks_with_p_below_at_and_above_n(total):
    for key in KEYS[:20]:
        picks = draw(pick_random, key, total, 64)
        assert picks == twins.pick_random(key, total, 64)
        whole = 64 // total * total
        assert picks[:whole] == list(range(total)) * (64 // total)
        assert len(set(picks[whole:])) == 64 - whole


def test_rejection_matches_the_twin_where_it_is_frequent():
    total = 2**32 // 257 + 20_000  # About one draw in 370 is rejected.
    assert draw(draw_distinct, KEYS[0], total, 8000) == twins.draw_distinct(KEYS[0], total, 8000)


def test_a_deck_that_has_run_out_of_numbers_starts_again():
    DECK[:], DECK[0] = 2**31 - 3001, 2**31 - 3000
    for key in KEYS[:6]:
        assert draw(draw_distinct, key, 3000, 2000) == twins.draw_distinct(key, 3000, 2000)
    assert DECK[0] < 10_000


def test_every_ordered_draw_is_equally_likely():
    counts = Counter(tuple(draw(draw_distinct, key, 6, 3)) for key in KEYS)
    assert set(counts) == set(itertools.permutations(range(6), 3))
    chi_squared = sum((count - 200) ** 2 / 200 for count in counts.values())
    assert 75 < chi_squared < 175  # 119 degrees of freedom


def test_a_large_draw_is_uniform_and_in_random_order():
    picks = np.array([draw(draw_distinct, key, 10_000, 2048) for key in KEYS[:500]])
    assert np.bincount(picks.ravel()).std() == pytest.approx(
        (500 * 0.2048 * 0.7952) ** 0.5, rel=0.04
    )
    assert (np.diff(picks) > 0).mean() == pytest.approx(0.5, abs=0.002)
    assert picks[:, :32].mean() == pytest.approx(5000, abs=100)


@pytest.mark.parametrize("total", [41, 64, 65, 3000, 9000])
@pytest.mark.parametrize("kind", ["scattered", "raster", "repeated"])
def test_farthest_points_match_the_twin(total, kind):
    points = np.random.default_rng(total).normal(size=(total, 3)).astype(np.float32)
    points = {"scattered": points, "raster": np.sort(points, 0), "repeated": np.sign(points)}[kind]
    picks = np.empty(40, np.uint32)
    pick_farthest(KEYS[1], axes_of(points), total, picks)
    assert picks.tolist() == twins.pick_farthest(KEYS[1], points, 40)
    assert len(set(picks.tolist())) == 40


def test_farthest_points_stay_inside_a_frame_of_nan():
    picks = np.empty(9, np.uint32)
    pick_farthest(KEYS[1], axes_of(np.full((40, 3), -np.nan, np.float32)), 40, picks)
    assert picks.max() < 40


def test_noise_matches_the_twin_and_is_normal():
    values = np.zeros(200_000, np.float32)
    add_noise(KEYS[2], values, 1.0, 3.0)
    np.testing.assert_allclose(values[:5000], twins.noise(KEYS[2], 5000, 1, 3), atol=1e-4)
    assert (values.min(), values.max()) == (-3, 3)
    quantiles = np.quantile(values, [0.02275, 0.15866, 0.5, 0.84134, 0.97725])
    np.testing.assert_allclose(quantiles, [-2, -1, 0, 1, 2], atol=0.02)


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("normalize", ["unit_ball", "height", "none"])
@pytest.mark.parametrize(("spread", "points"), [(1, 101), (0, 101), (1, 5), (0, 5), (1, 2100)])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_yaw_rad": 0.7, "max_pitch_rad": 0.2, "max_shift": 0.1, "jitter_sd": 0.03},
        {"max_roll_rad": 0.4},
        {"max_yaw_rad": 0.7, "max_pitch_rad": 0.2, "max_roll_rad": 0.4},
    ],
)
def test_finishing_matches_the_twin(train, normalize, spread, points, options):
    config = ntukit.ClipConfig(normalize=normalize, **options)
    clip = np.random.default_rng(0).normal([1, -2, 5], spread, (3, points, 3)).astype(np.float32)
    out, affine = twins.draft(clip), np.empty((4, 4), np.float32)
    finish_clip(KEYS[3], finish_of(config, train), out, affine)
    np.testing.assert_allclose(out, clip @ affine[:3, :3].T + affine[:3, 3], atol=3e-6)
    if jitter := jitter_of(config, train):
        add_jitter(KEYS[3], jitter, out)
    np.testing.assert_allclose(out, twins.finish(KEYS[3], clip, config, train), atol=3e-6)
