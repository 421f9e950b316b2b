"""pytest and ruff skip folders with certain names, silently. They must skip none of ours."""

import fnmatch
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import ROOT


def test_pytest_enters_every_folder_of_tests(pytestconfig):
    folders = {path.parent.name for path in (ROOT / "tests").rglob("test_*.py")}
    patterns = pytestconfig.getini("norecursedirs")
    assert [folder for pattern in patterns for folder in fnmatch.filter(folders, pattern)] == []


@pytest.mark.needs("ruff")
def test_ruff_sees_every_python_file():
    command = [sys.executable, "-m", "ruff", "check", "--show-files", "."]
    seen = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    ours = {path for top in ("ntukit", "scripts", "tests") for path in (ROOT / top).rglob("*.py")}
    assert ours - set(map(Path, seen.splitlines())) == set()
