"""Plain Python and NumPy twins of the kernels."""

import numpy as np

_MASK = 2**64 - 1


def word(key, position):
    z = (int(key) + (int(position) + 1) * 0x9E3779B97F4A7C15) & _MASK
    z = ((z ^ (z >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    z = ((z ^ (z >> 27)) * 0x94D049BB133111EB) & _MASK
    return z ^ (z >> 31)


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
        points = (points - pivot) @ (pitch @ yaw).T + pivot
        points += [uniform(stream, 5 + i, -config.max_shift, config.max_shift) for i in range(3)]
        if config.jitter_sd:
            jitter = noise(word(key, 1), points.size, config.jitter_sd, config.jitter_cap)
            points += jitter.reshape(-1, 3)
    return points.reshape(clip.shape)


def clip(key, clouds, config, train):
    """A whole clip from its frames' float32 points."""
    frames, count = [], config.num_points
    for t, points in enumerate(clouds):
        if config.point_sampling == "farthest" and len(points) > count:
            frames.append(points[pick_farthest(word(key, 2 + t), points, count)])
        else:
            frames.append(points[pick_random(word(key, 2 + t), len(points), count)])
    return finish(key, np.array(frames), config, train)
