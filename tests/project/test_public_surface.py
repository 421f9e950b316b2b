"""Every public name, argument and flag. A release may add lines to the file, and change none."""

import argparse
import dataclasses
import inspect

import pytest

import ntukit
from ntukit import compat, ops
from ntukit._cli.parser import make_parser

from helpers import ROOT


def arguments(label, function):
    """One line for each argument, so that adding one changes no other line."""
    yield f"{label}()"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, p in enumerate(parameters):
        place = position if p.kind == p.POSITIONAL_OR_KEYWORD else "*"
        yield f"{label}({place}: {p.replace(annotation=p.empty)})"


def members(label, cls):
    for base in (base for base in cls.__mro__ if base.__module__.startswith("ntukit")):
        for key, member in vars(base).items():
            if not key.startswith(("_", "on_")):
                value = getattr(cls, key)
                is_method = inspect.isfunction(member) or isinstance(member, classmethod)
                yield from arguments(f"{label}.{key}", value) if is_method else [f"{label}.{key}"]
    if dataclasses.is_dataclass(cls):
        yield from (f"{label}.{field.name}" for field in dataclasses.fields(cls))


def python_surface():
    things = {key: getattr(ntukit, key) for key in ntukit.__all__}
    for key in ("CLRNTU60Subject", "compare", "listdir", "load"):
        things[f"compat.{key}"] = getattr(compat, key)
    things.update({f"ops.{key}": getattr(ops, key) for key in ops.__all__})
    for module in ("pstnet", "p4transformer", "mast_pre", "pointcmp", "pointnet2"):
        exported = getattr(compat, module)
        things.update(
            {f"compat.{module}.{key}": getattr(exported, key) for key in exported.__all__}
        )
    for label, thing in things.items():
        if inspect.isclass(thing) and issubclass(thing, Exception):
            yield f"{label} is a {thing.__base__.__name__}"
            continue
        yield from [label] if label in ("Store", "Video") else arguments(label, thing)
        yield from members(label, thing) if inspect.isclass(thing) else ()


def command_surface(parser):
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_surface(command)
        elif action.dest != "help":
            flag = f"{parser.prog} {(action.option_strings or [action.metavar])[0]}"
            rule = f"required={action.required} nargs={action.nargs}"
            if action.nargs == "*":  # What may now be left out may still be given.
                yield f"{flag} may be left out"
                rule = "required=True nargs=+"
            yield f"{flag} {rule} default={action.default}"
            yield from (f"{flag} {choice}" for choice in action.choices or ())


def surface():
    return {*python_surface(), *command_surface(make_parser())}


@pytest.mark.needs("pytorch_lightning")
def test_the_public_surface_is_the_pinned_one():
    pinned = set((ROOT / "tests" / "data" / "public-surface.txt").read_text().splitlines())
    assert not pinned - surface(), "a released name, argument or flag has changed"
    assert not surface() - pinned, "add the new public lines to public-surface.txt"


@pytest.mark.needs("pytorch_lightning")
def test_attributes_that_only_instances_have(store, config):
    sampler, data = ntukit.ClipSampler(store, config), ntukit.NTUDataModule(store.path, config)
    for thing, names in [
        (store, {"path"}),
        (store[store.names[0]], {"name", "num_frames"}),
        (ntukit.ClipDataset(sampler), {"sampler"}),
        (data, {"config"}),
        (data.test_dataloader(), {"batch_size", "close"}),
        (data.train_dataloader(), {"sampler", "set_epoch", "state_dict", "load_state_dict"}),
        (compat.CLRNTU60Subject(store, None), {"num_classes", "labels", "videos", "index_map"}),
    ]:
        assert names <= set(dir(thing))
