"""A training script in the shape of the papers', for `test_migration.py` to change and to run."""

import json
import sys

import torch
import torch.utils.data
from datasets.ntu60 import NTU60Subject


def describe(clip):
    return torch.cat([clip.std(dim=(1, 2)), clip.abs().mean(dim=(1, 2))], dim=1)


def main(root, meta):
    torch.manual_seed(0)
    settings = {"frames_per_clip": 3, "step_between_clips": 2, "num_points": 200}
    dataset = NTU60Subject(root=root, meta=meta, train=True, **settings)
    dataset_test = NTU60Subject(root=root, meta=meta, train=False, **settings)
    options = {"batch_size": 4, "num_workers": 3, "pin_memory": True}
    loader = torch.utils.data.DataLoader(dataset, shuffle=True, **options)
    loader_test = torch.utils.data.DataLoader(dataset_test, **options)

    model = torch.nn.Linear(6, loader.dataset.num_classes)
    scores = torch.zeros(len(dataset_test.videos), loader_test.dataset.num_classes)
    with torch.no_grad():
        for clip, _, video in loader_test:
            scores.index_add_(0, video, model(describe(clip)).softmax(dim=1))

    optimizer, seen, losses = torch.optim.SGD(model.parameters(), 0.5), [], []
    for _ in range(2):
        for clip, target, video in loader:
            loss = torch.nn.functional.cross_entropy(model(describe(clip)), target)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            seen.append([list(clip.shape), str(clip.dtype), target.tolist(), video.tolist()])
            losses.append(loss.item())
    print(json.dumps({"scores": scores.tolist(), "seen": seen, "losses": losses}))


if __name__ == "__main__":
    main(*sys.argv[1:])
