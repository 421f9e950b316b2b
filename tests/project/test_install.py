"""The package in new environments outside the checkout. These run under `make test-full`."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from helpers import NTU, ROOT, cli, cloud, name, store_of, video

pytestmark = pytest.mark.full
TORCH = "torch==2.13.0"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def environment(folder, version, *requirements):
    """The `bin` folder of a new environment. No `version` means this Python."""
    program, env = f"python{version}" if version else sys.executable, dict(os.environ)
    env.update({"PYENV_VERSION": version} if version else {})  # For a pyenv shim.
    if not shutil.which(program) or subprocess.run([program, "-V"], env=env).returncode:
        pytest.skip(f"needs {program} on PATH")
    run(program, "-m", "venv", folder / "env", env=env)
    run(folder / "env/bin/python", "-m", "pip", "install", "--quiet", *requirements)
    return folder / "env/bin"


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


def test_python_3_12_with_its_own_zarr(place, wheel):
    programs = environment(place, "3.12", TORCH, wheel, "pytest", "hypothesis", "tensorstore")
    assert "test videos right" in run(programs / "ntukit", "demo", cwd=place)
    assert cli("verify", place / "ntukit-demo/demo.zarr").status == 0
    tests = [ROOT / "tests" / folder for folder in ("store", "sources", "sampling")]
    run(programs / "pytest", "-p", "no:cacheprovider", *tests, cwd=place)


def test_numpy_1_21_loads_an_export(place):
    maps = video(0, 3, [50, 0, 9], NTU)
    cli("export", store_of(place, {name(): maps}).path, "--out", place, "--format=npz")
    code = "import numpy, sys; data = numpy.load(sys.argv[1], allow_pickle=True)['data']; "
    code += "print([frame.tolist() for frame in data])"
    programs = environment(place, "3.9", "numpy==1.21.6")
    printed = run(programs / "python", "-c", code, place / f"{name()}.npz")
    assert printed.strip() == str([cloud(image).tolist() for image in maps])
