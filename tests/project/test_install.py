"""The package in new environments outside the checkout. These run under `make test-full`."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import ntukit

from helpers import NTU, ROOT, cli, cloud, name, store_of, video, write_tree

pytestmark = pytest.mark.full
SMALL = ntukit.ClipConfig(frames_per_clip=4, num_points=32)
TORCH = "torch==2.13.0"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def environment(folder, version, *requirements):
    """The `bin` folder of a new environment. No `version` means this Python."""
    program, env = f"python{version}" if version else sys.executable, dict(os.environ)
    if version:
        env["PYENV_VERSION"] = version  # For a pyenv shim.
    if shutil.which(program) and not subprocess.run([program, "-V"], env=env).returncode:
        run(program, "-m", "venv", folder / "env", env=env)
    else:
        conda(folder, f"python={version}")
    pip(folder / "env/bin", *requirements)
    return folder / "env/bin"


def conda(folder, *packages):
    if not shutil.which("micromamba"):
        pytest.skip(f"needs micromamba on PATH, for {packages}")
    run("micromamba", "create", "-yq", "-p", folder / "env", "-c", "conda-forge", "pip", *packages)
    return folder / "env/bin"


def pip(programs, *requirements):
    """With no compiler."""
    command = [programs / "python", "-m", "pip", "install", "--quiet"]
    run(*command, *requirements, env={**os.environ, "CC": "false"})


def kept(programs):
    return run(programs / "python", ROOT / "scripts/keep.py").split()


def versions(programs):
    listed = json.loads(run(programs / "python", "-m", "pip", "list", "--format=json"))
    return {each["name"].lower().replace("_", "-"): each["version"] for each in listed}


def run_the_tests(programs):
    """On a copy, so that its compiled kernels stay apart."""
    hidden = shutil.ignore_patterns(".*", "__pycache__")
    copy = shutil.copytree(ROOT, programs.parents[1] / "copy", ignore=hidden)
    return run(programs / "python", "-m", "pytest", "-n", "2", "--dist", "loadgroup", cwd=copy)


@pytest.fixture
def place(tmp_path):
    yield tmp_path
    run("chmod", "-R", "u+w", tmp_path)
    shutil.rmtree(tmp_path)  # An environment with torch takes gigabytes.


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_ships_its_type_marker(wheel):
    assert "ntukit/py.typed" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_a_read_only_install(place, wheel, origin):
    requirements = {"wheel": [wheel], "git": [f"git+{ROOT.as_uri()}", "matplotlib"]}[origin]
    programs = environment(place, None, TORCH, *requirements)
    run("chmod", "-R", "a-w", place / "env")
    # Root ignores permissions unless it gives that power up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    assert subprocess.run([*as_user, "touch", programs / "x"], capture_output=True).returncode
    # The wheel's run has nowhere at all to cache its kernels.
    home = place / ("env" if origin == "wheel" else "home")
    env = {"PATH": os.environ["PATH"], "HOME": str(home)}
    output = run(*as_user, programs / "ntukit", "demo", cwd=place, env=env)
    assert "test videos right" in output
    assert (place / "ntukit-demo/clip.gif").exists() == (origin == "git")


@pytest.mark.parametrize(
    ("python", "numpy", "torch"),
    [
        ("3.8", "1.24.4", "1.12.0"),
        ("3.9", "1.21.6", "1.8.1"),
        ("3.10", "1.21.6", "1.13.1"),
        ("3.11", "1.24.4", "2.0.1"),
        ("3.12", "1.26.4", "2.2.2"),
        ("3.13", "2.1.3", "2.6.0"),
    ],
)
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_an_environment_keeps_its_torch_and_numpy_and_builds_the_same_store(
    place, python, numpy, torch, installer
):
    """pip sees only torch's metadata, so a record of it saves gigabytes."""
    programs = environment(place, python, f"numpy=={numpy}")
    record = next(place.glob("env/lib/python*/site-packages")) / f"torch-{torch}.dist-info"
    write_tree(
        record, {"METADATA": f"Metadata-Version: 2.1\nName: torch\nVersion: {torch}".encode()}
    )
    if installer == "pip":
        pip(programs, ROOT, *kept(programs))
    else:
        pip(programs, "uv")
        run(programs / "uv", "pip", "install", "-p", programs / "python", ROOT, *kept(programs))
    found = versions(programs)
    assert (found["numpy"], found["torch"]) == (numpy, torch)
    assert {"zarr", "pytorch-lightning"}.issubset(found) == (python in ("3.11", "3.12", "3.13"))
    store = store_of(place / "ours", {name(): video(0, 30, 900, NTU)})
    source = place / "ours" / "source.zip"
    run(programs / "ntukit", "preprocess", source, "--out", place / "store", "--workers=1")
    said = run(
        programs / "ntukit", "bench", place / "store", "--frames-per-clip=4", "--seconds=0.01"
    )
    assert "goes through Python" not in said
    theirs, ours = (ntukit.ClipSampler(each, SMALL).sample(9) for each in (place / "store", store))
    np.testing.assert_array_equal(theirs, ours)


def test_the_tests_on_python_3_10_with_lightning(place):
    programs = conda(place, "python=3.10", "pytorch=2.1.*=cpu*", "numpy=1.26")
    before = versions(programs)
    pip(programs, f"{ROOT}[test,train]", *kept(programs))
    assert all(versions(programs)[key] == before[key] for key in ("numpy", "torch"))
    assert "needs pytorch_lightning" not in run_the_tests(programs)


def test_all_tests_on_the_newest_python(place):
    programs = conda(place, "python=3.14", "pytorch=*=cpu*")
    pip(programs, f"{ROOT}[dev]", *kept(programs))
    assert not re.search(r"SKIPPED.*needs (?!real|minio|Windows)", run_the_tests(programs))


def test_numpy_1_21_loads_an_export(place):
    maps = video(0, 3, [50, 0, 9], NTU)
    cli("export", store_of(place, {name(): maps}).path, "--out", place, "--format=npz")
    code = "import numpy, sys; data = numpy.load(sys.argv[1], allow_pickle=True)['data']; "
    code += "print([frame.tolist() for frame in data])"
    programs = environment(place, "3.9", "numpy==1.21.6")
    printed = run(programs / "python", "-c", code, place / f"{name()}.npz")
    assert printed.strip() == str([cloud(image).tolist() for image in maps])
