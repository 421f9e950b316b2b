"""Skeleton files for tests, and the plain twins of the stages that use them."""

import numpy as np

from helpers import LENSES, write_zip

FOCAL, CX, CY = LENSES["kinect"]
CHAINS = (
    "1 2 21 3 4, 21 5 6 7 8, 21 9 10 11 12, 1 13 14 15 16, 1 17 18 19 20, 8 22, 8 23, 12 24, 12 25"
)
BONES = [
    (int(a) - 1, int(b) - 1)
    for chain in map(str.split, CHAINS.split(","))
    for a, b in zip(chain, chain[1:])
]


def body(x=0.0, z=3.0, width=0.5, height=1.6, seed=0):
    """25 joints as x, y (up) and z in metres, and a state."""
    rng = np.random.default_rng(seed)
    places = np.column_stack([rng.permutation(np.linspace(-0.5, 0.5, 25)) for _ in range(3)])
    return np.column_stack([places * (width, height, 0.2) + (x, 0, z), rng.integers(1, 3, 25)])


def as_stored(joints):
    """Column, row, millimetres and state."""
    x, y, z, state = joints.T
    return np.column_stack([CX + x / z * FOCAL, CY - y / z * FOCAL, 1000 * z, state])


def skeleton_file(frames):
    """Each frame is a dict of bodies by id. The ids are too near for a float to tell apart."""
    lines = [len(frames)]
    for bodies in frames:
        lines.append(len(bodies))
        for number, joints in bodies.items():
            lines += [f"{72057594037931101 + number} 0 1 1 1 1 0 0.02 -5E-05 2", 25]
            for (x, y, z, state), (column, row, _, _) in zip(joints, as_stored(joints)):
                lines.append(
                    f"{x:.7g} {y:.7E} {z:.7g} {column:.7g} {row:.7g} NaN 1 0 0 0 0 {state:g}"
                )
    return "".join(f"{line}\n" for line in lines).encode()


def write_skeletons(path, videos):
    return write_zip(path, {f"s/{key}.skeleton": skeleton_file(v) for key, v in videos.items()})


def distances(points, joints, states):
    """From (N, 3) points to the 48 bones of one frame. A bone without a joint is infinitely far."""
    found = np.full((len(points), 2, len(BONES)), np.inf)
    for actor, (bone, ends) in ((a, b) for a in range(2) for b in enumerate(BONES)):
        if states[actor, ends].all():
            start, end = joints[actor, ends].astype(float)
            along = np.clip((points - start) @ (end - start) / ((end - start) ** 2).sum(), 0, 1)
            nearest = start + along[:, None] * (end - start)
            found[:, actor, bone] = np.linalg.norm(points - nearest, axis=1)
    return found.reshape(len(points), -1)
