"""A dataset class in the papers' shape, which a test changes as a paper would."""

import os

import numpy as np

from ntukit import compat


def unit_ball(clip):
    clip = clip - clip.mean(axis=(0, 1))
    return clip / np.linalg.norm(clip, axis=-1).max()


def scaled(clip):
    return clip * np.random.uniform(0.9, 1.1, 3)


class Own:
    subjects, stride, step, unit = (1, 2, 4), 2, 2, 100
    normalise, augment = staticmethod(unit_ball), staticmethod(scaled)

    def __init__(self, root, frames=4, points=64, train=True, **changes):
        vars(self).update(changes, frames=frames, points=points, train=train)
        files = sorted(compat.listdir(root))
        files = [file for file in files if (int(file[9:12]) in self.subjects) == train]
        self.videos = [os.path.join(root, file) for file in files]
        self.labels = [int(file[17:20]) - 1 for file in files]
        self.index_map = [
            (index, start)
            for index in range(len(files))
            for start in range(0, len(self.video(index)) - self.step * (frames - 1), self.stride)
        ]

    def video(self, index):
        return compat.load(self.videos[index], allow_pickle=True)["data"] * self.unit

    def __len__(self):
        return len(self.index_map)

    def draw(self, cloud):
        return cloud[np.random.choice(len(cloud), self.points, replace=False)]

    def clouds(self, video, start):
        return [video[start + t * self.step] for t in range(self.frames)]

    def __getitem__(self, item):
        index, start = self.index_map[item]
        clip = np.array([self.draw(cloud) for cloud in self.clouds(self.video(index), start)])
        clip = self.normalise(clip)
        clip = self.augment(clip) if self.train else clip
        return clip.astype(np.float32), self.labels[index], index


class Steady(Own):
    """It draws nothing at random, so any loader must give the same clips."""

    augment = staticmethod(np.asarray)

    def draw(self, cloud):
        return cloud[-self.points :]
