"""`ntukit run` is `python`, but for stores, extensions, checkpoints and the loaders' options."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
import torch

from helpers import NTUKIT, cli, mostly_full, write_tree, zip_folder

RUN = [*NTUKIT, "run"]
# A class and a loop in the papers' shape. They know nothing of ntukit.
LEGACY = """
import hashlib, json, os, sys
import numpy as np
import torch
from torch.utils.data import DataLoader

class Clips(torch.utils.data.Dataset):
    def __init__(self, root):
        self.videos = [os.path.join(root, name) for name in sorted(os.listdir(root))]
        lengths = [np.load(path, allow_pickle=True)["data"].shape[0] for path in self.videos]
        self.index_map = [(i, t) for i, n in enumerate(lengths) for t in range(0, n - 4, 3)]

    def __len__(self):
        return len(self.index_map)

    def __getitem__(self, item):
        index, t = self.index_map[item]
        assert os.path.exists(self.videos[index])
        video = np.load(self.videos[index], allow_pickle=True)["data"] * 100
        return np.array([p[np.random.choice(len(p), 8)] for p in video[t : t + 4]]), index

class Subclass(DataLoader):
    pass

def seed_worker(worker):
    np.random.seed(worker)

if __name__ == "__main__":
    root, context = sys.argv[1:3]
    torch.manual_seed(0), np.random.seed(0)
    workers = {"num_workers": 3, "multiprocessing_context": context, "worker_init_fn": seed_worker}
    make = Subclass if context == "subclass" else DataLoader
    loader = make(Clips(root), 4, True, **(workers if context in ("fork", "spawn") else {}))
    batches = list(loader)
    assert isinstance(loader, make) and len(batches) == len(loader)
    print(json.dumps({
        "bits": hashlib.sha256(b"".join(clip.numpy().tobytes() for clip, _ in batches)).hexdigest(),
        "videos": [index for _, indices in batches for index in indices.tolist()],
        "class": type(loader).__module__,
        "options": [getattr(loader, key, None) for key in ("window_videos", "preload", "cache_gb")],
    }))
"""


@pytest.fixture
def run(tmp_path):
    def call(code, *arguments, command=RUN, status=0, **options):
        write_tree(tmp_path, {"code/script.py": textwrap.dedent(code).encode()})
        words = [*command, os.path.join("code", "script.py"), *map(str, arguments)]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stderr
        return done

    return call


@pytest.fixture(scope="module")
def files(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("npz")
    assert cli("export", store.path, "--out", folder, "--format", "npz").status == 0
    (folder / "videos.list").unlink()
    return folder


def test_a_script_cannot_tell_it_from_python(run, tmp_path):
    write_tree(tmp_path, {"code/utils.py": b"", "site/sitecustomize.py": b"print('site')"})
    code = """
        import sys, utils, __main__
        print(sys.argv, sys.path, __name__, __file__, __spec__, input())
        print(vars(__main__) is globals())
        print({"numpy", "torch"} & set(sys.modules))
        {}["key"]
    """
    arguments = "--", "--preload", "--window-video", "-h", "--version", "a b", ""
    path = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
    options = {
        "status": 1,
        "input": "typed",
        "env": {**os.environ, "PYTHONPATH": os.pathsep.join(path)},
    }
    ours, plain = (
        run(code, *arguments, command=each, **options) for each in (RUN, [sys.executable])
    )
    assert "KeyError" in plain.stderr
    assert (ours.stdout, ours.stderr) == (
        "site\n" + plain.stdout,
        plain.stderr,
    )  # Two Pythons start.
    run("import sys; sys.exit(7)", status=7)
    if os.name != "nt":
        run("import os; os.kill(os.getpid(), 15)", status=-signal.SIGTERM)


def test_bad_flags_are_named_before_the_script_starts(run):
    assert "--window-videos=0" in run("", command=[*RUN, "--window-videos", "0"], status=1).stderr
    assert "Did you mean --preload?" in run("", command=[*RUN, "--prelod"], status=2).stderr


@pytest.mark.parametrize("context", mostly_full("spawn", "none", "fork", quick=(0, 1)))
def test_a_legacy_class_gives_the_bits_that_it_gives_on_its_files(run, store, files, context):
    if context == "fork" and os.name == "nt":
        pytest.skip("needs fork")
    expected = json.loads(run(LEGACY, files, context, command=[sys.executable]).stdout)
    assert json.loads(run(LEGACY, store.path, context).stdout) == expected
    if context != "spawn":
        command = [*RUN, "--cache-gb", ".001", "--preload"]
        preloaded = json.loads(run(LEGACY, store.path, context, command=command).stdout)
        assert (preloaded["bits"], preloaded["options"]) == (expected["bits"], [None, True, 0.001])


def test_a_window_reaches_a_subclass_of_the_loader_and_leaves_other_datasets(run, store):
    code = LEGACY + "    assert type(DataLoader([1, 2])) is DataLoader"
    done = run(code, store.path, "subclass", command=[*RUN, "--window-videos=1"])
    found = json.loads(done.stdout)
    assert found["options"] == [1, False, None]
    assert found["videos"] == sorted(found["videos"], key=found["videos"].index)
    assert "The loader of a list runs without --window-videos" in done.stderr


@pytest.mark.parametrize("zipped", [False, True])
def test_a_store_looks_like_the_folder_of_its_files(run, store, files, tmp_path, zipped):
    code = """
        import glob, os, pathlib, pickle, sys
        from os import path
        import numpy as np
        root, folder = sys.argv[1], pathlib.Path(sys.argv[1])
        first, absent = path.join(root, min(os.listdir(root))), path.join(root, "absent.npz")
        others = "absent.npz", "absent.npz/a.npz", "code", "a\\0.npz", __file__
        for each in (root, first, absent, *others):
            print([test(each) for test in (path.exists, path.lexists, path.isfile, path.isdir)])
            print([getattr(pathlib.Path(each), name)() for name in ("exists", "is_file", "is_dir")])
        for found in (glob.glob(root + "/*A001.npz"), folder.glob("*.npz"), folder.iterdir()):
            print(sorted(map(path.basename, found)))
        print(sorted(os.listdir(root + "/")))
        print([(folders, sorted(names)) for _, folders, names in os.walk(root)], os.listdir("code"))
        for each in (absent, "absent.npy"):
            try:
                np.load(each)
            except FileNotFoundError:
                print("absent")
        np.save("plain.npy", np.arange(3))
        print(np.load("plain.npy", mmap_mode="r"))
        print(np.load(pathlib.Path(first), allow_pickle=True).files)
        assert all(pickle.loads(pickle.dumps(f)) is f for f in (os.listdir, path.exists, np.load))
    """
    root = zip_folder(store.path, tmp_path / "store.zip") if zipped else store.path
    assert run(code, root).stdout == run(code, files, command=[sys.executable]).stdout


def test_a_script_can_still_copy_open_and_delete_a_store(run, store, tmp_path):
    code = """
        import os, shutil, sys, ntukit
        shutil.copytree(sys.argv[1], "copy")
        assert os.listdir("copy") == [name + ".npz" for name in ntukit.open_store("copy").names]
        shutil.rmtree("copy")
    """
    run(code, store.path)
    assert os.listdir(tmp_path) == ["code"]


def test_no_server_is_asked_about_an_ordinary_url(run):
    code = """
        import os, socket
        socket.socket.connect = None
        assert not any(os.path.exists("http://127.0.0.1:9/" + x) for x in ("a.npz", "a.zip", ""))
    """
    run(code, timeout=60)


def test_extensions_import_and_a_checkpoint_may_hold_its_arguments_and_nothing_else(run):
    code = """
        import argparse, fractions, pickle, chamfer, torch
        torch.save({"args": argparse.Namespace(rate=0.1)}, "a.pth")
        torch.save(fractions.Fraction(1, 2), "b.pth")
        print(torch.load("a.pth")["args"].rate, chamfer.forward(*torch.ones(2, 1, 1, 3))[0].item())
        try:
            torch.load("b.pth")
        except pickle.UnpicklingError:
            print("refused")
    """
    is_strict = tuple(map(int, torch.__version__.split(".")[:2])) >= (2, 6)
    assert run(code).stdout.split() == ["0.1", "0.0", *["refused"] * is_strict]


@pytest.mark.needs("torch.distributed.run")
@pytest.mark.full
@pytest.mark.parametrize("outside", [False, True])
def test_ranks_under_torchrun(run, store, tmp_path, outside):
    code = """
        import os, sys
        open("rank" + os.environ["RANK"], "w").write(str(len(os.listdir(sys.argv[1]))))
    """
    from torch.distributed import run as module

    flags = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    flags.append("--local-addr=127.0.0.1")
    write_tree(tmp_path, {"torchrun.py": b"from torch.distributed.run import main; main()"})
    inside = [*RUN, "torchrun.py", *flags]
    torchrun = [sys.executable, "-m", module.__name__, *flags, "-m", "ntukit", "run"]
    run(code, store.path, command=torchrun if outside else inside)
    assert [path.read_text() for path in tmp_path.glob("rank*")] == ["13", "13"]


def test_nothing_is_patched_without_the_launcher(run):
    code = """
        import os, posixpath, sys, numpy
        before = os.listdir, posixpath.exists, numpy.load, list(sys.meta_path)
        import ntukit.compat._launcher
        assert before == (os.listdir, posixpath.exists, numpy.load, sys.meta_path)
    """
    run(code, command=[sys.executable])
