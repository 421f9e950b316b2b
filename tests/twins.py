"""Plain Python and NumPy twins of the kernels."""

import functools
import hashlib

import numpy as np

_MASK = 2**64 - 1


def word(key, position):
    z = (int(key) + (int(position) + 1) * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


def fold(*fields):
    return functools.reduce(word, fields, 0)


def sample_key(seed, epoch, name, start, view=0):
    """Of a clip whose video and start come once. `epoch` is None in evaluation."""
    text = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest(), "little")
    return fold(fold(fold(seed, epoch is not None, epoch or 0, fold(text, 0)), start, 0), view)


def uniform(key, position, low, high):
    return low + (high - low) * (word(key, position) >> 11) / 2**53


def draw_distinct(key, total, count):
    deck = {}
    for i in range(count):
        bits, choices = word(key, i), total - i
        while (bits >> 32) * choices % 2**32 < 2**32 % choices:
            bits = word(bits, 0)
        j = i + ((bits >> 32) * choices >> 32)
        deck[i], deck[j] = deck.get(j, j), deck.get(i, i)
    return [deck[i] for i in range(count)]


def pick_random(key, total, count):
    if total > count:
        return draw_distinct(key, total, count)
    return list(range(total)) * (count // total) + draw_distinct(key, total, count % total)


def pick_farthest(key, points, count):
    picks, nearest = [word(key, 0) % len(points)], np.full(len(points), np.inf, np.float32)
    while len(picks) < count:
        squares = (points - points[picks[-1]]) ** 2
        nearest = np.minimum(nearest, squares[:, 0] + squares[:, 1] + squares[:, 2])
        nearest[picks[-1]] = -1
        picks.append(int(nearest.argmax()))
    return picks


def noise(key, count, sd, cap):
    bits = np.array([word(key, i) for i in range(count)], np.uint64)
    fraction = ((bits >> 33) + 0.5) / 2**31
    angle = bits.astype(np.uint32).view(np.int32) * np.pi / 2**32
    return (sd * np.sqrt(-2 * np.log(fraction)) * np.sin(angle)).clip(-cap, cap)


def draft(clip):
    """A (T, N, 3) clip with the points of each whole block of 16 laid out axis by axis."""
    out, whole = clip.copy(), clip.shape[1] // 16 * 16
    blocks = clip[:, :whole].reshape(len(clip), whole // 16, 16, 3).transpose(0, 1, 3, 2)
    out[:, :whole] = blocks.reshape(len(clip), whole, 3)
    return out


def finish(key, clip, config, train):
    points = clip.reshape(-1, 3).astype(np.float64)
    if config.normalize == "unit_ball":
        points = points - points.mean(axis=0)
        points /= np.linalg.norm(points, axis=1).max() or 1
    if config.normalize == "height":
        low, high = points.min(axis=0), points.max(axis=0)
        points = (points - (low + high) / 2) / (high[1] - low[1] or 1)
    if train:
        stream = word(key, 0)
        points *= [uniform(stream, 2 + i, *(config.scale_range or (1, 1))) for i in range(3)]
        y = uniform(stream, 0, -config.max_yaw_rad, config.max_yaw_rad)
        p = uniform(stream, 1, -config.max_pitch_rad, config.max_pitch_rad)
        yaw = np.array([[np.cos(y), 0, np.sin(y)], [0, 1, 0], [-np.sin(y), 0, np.cos(y)]])
        pitch = np.array([[1, 0, 0], [0, np.cos(p), -np.sin(p)], [0, np.sin(p), np.cos(p)]])
        pivot = points.mean(axis=0) if config.normalize == "none" else 0
        r = uniform(stream, 8, -config.max_roll_rad, config.max_roll_rad)
        roll = np.array([[np.cos(r), -np.sin(r), 0], [np.sin(r), np.cos(r), 0], [0, 0, 1]])
        points = (points - pivot) @ (roll @ pitch @ yaw).T + pivot
        points += [uniform(stream, 5 + i, -config.max_shift, config.max_shift) for i in range(3)]
        if config.jitter_sd:
            jitter = noise(word(key, 1), points.size, config.jitter_sd, config.jitter_cap)
            points += jitter.reshape(-1, 3)
    return points.reshape(clip.shape)


def clip(key, clouds, config, train, turn=None):
    """A whole clip from its frames' float32 points."""
    frames, count = [], config.num_points
    for t, points in enumerate(clouds):
        if config.point_sampling == "farthest" and len(points) > count:
            frames.append(points[pick_farthest(word(key, 2 + t), points, count)])
        else:
            frames.append(points[pick_random(word(key, 2 + t), len(points), count)])
    return finish(key, np.array(frames) @ (np.eye(3) if turn is None else turn.T), config, train)


def anchors(points, count, eligible=True):
    picks, nearest = [0], np.where(np.isfinite(points).all(axis=1) & eligible, np.inf, -1)
    while len(picks) < count:
        nearest = np.fmin(nearest, squared_distances(points, points[picks[-1]]))
        picks.append(int(nearest.argmax()))
    return picks


def ball(points, centre, radius, count):
    is_near = squared_distances(points, centre) < np.float32(radius) * np.float32(radius)
    near = np.flatnonzero(is_near).tolist() or [0]
    return (near + near[:1] * count)[:count]


def nearest(points, centre, count):
    """The squared distances and the indices."""
    squares = np.fmin(squared_distances(points, centre), np.float32(np.inf))
    order = np.argsort(squares, kind="stable")[:count]
    return squares[order], order


def squared_distances(points, centre):
    with np.errstate(invalid="ignore", over="ignore"):
        squares = (points - centre) ** 2
        return squares[:, 0] + squares[:, 1] + squares[:, 2]


def tubes(clip, rule):
    """The anchors and the neighbours of a (T, N, 3) float32 clip."""
    all_anchors, neighbours = [], []
    for centre in range(0, len(clip), rule.stride):
        all_anchors.append(anchors(clip[centre], rule.anchors))
        for anchor in clip[centre, all_anchors[-1]]:
            for t in np.arange(rule.frames) + centre - rule.frames // 2:
                frame = clip[min(max(t, 0), len(clip) - 1)]
                neighbours.append(ball(frame, anchor, rule.radius, rule.neighbours))
    shape = len(all_anchors), rule.anchors, rule.frames, rule.neighbours
    return np.array(all_anchors), np.reshape(neighbours, shape)


def floor(points):
    """The floor of (P, 3) points that have one, as (up, the camera's height)."""

    def plane(roll, pitch, offset):
        return np.array([-roll, -1, -pitch, offset]) / np.linalg.norm([roll, 1, pitch])

    points, layers = points.astype(float), []
    for pitch in np.arange(-3, 24) / 25:
        for roll in np.arange(-4, 5) / 20:
            bins = (-points[::4] @ plane(roll, pitch, 0)[:3] / 0.02).clip(0, 201).astype(int)
            counts = np.bincount(bins, minlength=202)
            for at in range(197, 17, -1):
                score = counts[at - 1 : at + 2].sum() - 12 * counts[at + 4 :].sum()
                layers.append((score, [*plane(roll, pitch, 0)[:3], (at + 0.5) * 0.02]))
    found = np.array(max(layers, key=lambda layer: layer[0])[1])
    for band in (0.05, 0.04, 0.035, 0.035, 0.035):
        x, y, z = points[np.abs(points @ found[:3] + found[3]) < band].T
        found = plane(*np.linalg.lstsq(np.c_[-x, -z, np.ones_like(x)], y, rcond=None)[0])
    return found


def levelling_turn(up):
    """By Rodrigues' formula."""
    up = up / np.linalg.norm(up)
    axis = np.cross(up, [0, -1, 0])
    cross = np.cross(np.eye(3), axis)
    return np.eye(3) + cross + cross @ cross / (1 - up[1])
