import importlib.util
import os
import shutil
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import ntukit
from ntukit._datasets.dataset import Dataset

from helpers import build, members, name, video, write_zip

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the programs that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The oldest stack has no Lightning, and so no example trainer.
if importlib.util.find_spec("pytorch_lightning") is None:
    collect_ignore = ["lightning_side"]


# For speed, most tests give NTU's names to small frames. A build would find no camera for those, so
# here they get NTU's, as they did in the stores that earlier releases built.
_HAS_CAMERA, Dataset.has_camera = Dataset.has_camera, lambda *_: True


@pytest.fixture
def true_frame_sizes(monkeypatch):
    monkeypatch.setattr(Dataset, "has_camera", _HAS_CAMERA)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for module in mark.args:
            if importlib.util.find_spec(module) is None:
                pytest.skip(f"needs {module}")


@pytest.fixture(autouse=True)
def no_recent_videos(monkeypatch):
    """What one test has fetched from a server would serve every copy of that store in the next."""
    monkeypatch.setattr("ntukit._store.video_bytes._recent", {})


@pytest.fixture(autouse=True)
def no_global_seed():
    """`seed_everything` leaves its seed in the environment, where a DataModule finds it."""
    yield
    os.environ.pop("PL_GLOBAL_SEED", None)


@pytest.fixture(scope="session")
def videos():
    """Nine training videos, one of them too short for `config`, and four test videos."""
    lengths = [21, 14, 9, 26, 5, 17, 12, 30, 11, 19, 8, 23, 13]
    names = [name(subject, action) for subject in (1, 2, 4) for action in (1, 2, 3)]
    names += [name(subject, action) for subject in (3, 6) for action in (1, 2)]
    pairs = enumerate(zip(names, lengths))
    return {key: video(i, frames, 900 + 150 * i) for i, (key, frames) in pairs}


@pytest.fixture(scope="session")
def source(tmp_path_factory, videos):
    return write_zip(tmp_path_factory.mktemp("source") / "depth.zip", members(videos))


@pytest.fixture(scope="session")
def store(tmp_path_factory, source):
    return build(tmp_path_factory.mktemp("store") / "store.zarr", source)


@pytest.fixture
def own_store(store, tmp_path):
    """A copy of `store` that a test may harm."""
    return ntukit.open_store(shutil.copytree(store.path, tmp_path / "copy.zarr"))


@pytest.fixture(scope="session")
def config():
    return ntukit.ClipConfig(frames_per_clip=4, num_points=32)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("NTUKIT_TEST_DATA"):
        pytest.skip("needs real NTU data: set NTUKIT_TEST_DATA (see docs/contributing.md)")
    return Path(os.environ["NTUKIT_TEST_DATA"])


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that were slept between the tries of reads. They take no time."""
    slept = []
    monkeypatch.setattr("ntukit._store.files.waiting.time", SimpleNamespace(sleep=slept.append))
    return slept


@pytest.fixture
def fake_cuda(monkeypatch):
    from fake_cuda import FakeCuda

    return FakeCuda(monkeypatch)


@pytest.fixture
def reads(monkeypatch):
    """The sizes of the whole-video reads made."""
    from ntukit._store import video_bytes

    sizes, read_spans = [], video_bytes.read_spans

    def recorded(pread, spans):
        sizes.extend(spans[:, 2].tolist())
        return read_spans(pread, spans)

    monkeypatch.setattr(video_bytes, "read_spans", recorded)
    return sizes
