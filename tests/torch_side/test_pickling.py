"""Within a release, a pickle gives back what it held."""

import copy
import pickle
import shutil

import pytest
import torch

import ntukit
from ntukit.compat.pstnet import NTU60Subject

from helpers import digest, name

CONFIG = ntukit.ClipConfig(
    frames_per_clip=4,
    num_points=8,
    camera=ntukit.Camera(fx=60, fy=61, cx=32, cy=24),
    tubes=ntukit.Tubes(anchors=2, neighbours=2),
)


def repickled(protocol):
    return lambda thing: pickle.loads(pickle.dumps(thing, protocol))


copies = pytest.mark.parametrize(
    "again", [repickled(2), repickled(4), copy.deepcopy], ids=["protocol 2", "4", "deepcopy"]
)


def batches(loader):
    torch.manual_seed(0)
    return digest(loader)


@copies
@pytest.mark.parametrize("options", [{}, {"window_videos": 2}, {"preload": True}])
def test_a_store_and_all_that_is_made_of_it(store, again, options):
    dataset = ntukit.ClipDataset(ntukit.ClipSampler(store, CONFIG, train=True, seed=3))
    dataset.note = {"ntukit": ["a user's own"]}
    loader = ntukit.DataLoader(dataset, 9, shuffle=True, **options)
    things = store, store[name()], NTU60Subject(store, None, 4, 2, 8, False), loader
    new_store, video, drop_in, new_loader = again(things)
    assert (new_store.path, new_store.names) == (store.path, store.names)
    assert video.depth(1).tolist() == store[name()].depth(1).tolist()
    assert (drop_in.index_map, drop_in[2][0].tolist()) == (
        things[2].index_map,
        things[2][2][0].tolist(),
    )
    assert (new_loader.dataset.sampler.config, new_loader.dataset.note) == (CONFIG, dataset.note)
    assert batches(new_loader) == batches(loader)
    assert video._catalog is new_store._catalog


@copies
@pytest.mark.needs("pytorch_lightning")
def test_a_datamodule_that_holds_its_own_loaders(store, again):
    data = ntukit.NTUDataModule(store.path, CONFIG, batch_size=5, eval_config={"num_points": 3})
    from lightning_fabric.utilities.data import _replace_dunder_methods

    with _replace_dunder_methods(torch.utils.data.DataLoader, "dataset"):  # As a Trainer does.
        data.kept = data.train_dataloader(), data.test_dataloader()
    next(iter(data.kept[0]))
    new, metric, _ = again((data, data.video_accuracy("test"), ntukit.DataWaitMonitor()))
    assert (new.split, new.config, type(metric)) == (data.split, CONFIG, ntukit.VideoAccuracy)
    assert new.kept[0].state_dict() == again(data.kept[0]).state_dict() == data.kept[0].state_dict()
    for each in (lambda d: d.kept[0], lambda d: d.kept[1], ntukit.NTUDataModule.train_dataloader):
        assert digest(each(new)) == digest(each(data))


def test_a_pickle_loads_where_its_store_is_absent(own_store):
    saved = pickle.dumps(ntukit.ClipSampler(own_store, CONFIG))
    shutil.rmtree(own_store.path)
    assert pickle.loads(saved).videos == own_store.names
