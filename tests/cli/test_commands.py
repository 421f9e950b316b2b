import json
import os
import struct
import subprocess
import sys
from importlib.util import find_spec

import pytest

import ntukit
from ntukit._cli.main import main
from ntukit._sampling.sampler import maker_of
from ntukit._tools.bench import Rates, advise

from helpers import NTUKIT, ROOT, assert_holds, cli, size

COMMANDS = ["demo", "preprocess", "info", "verify", "export", "show", "bench"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"example:\n  ntukit {command}" in capsys.readouterr().out


def test_version():
    assert (
        subprocess.check_output([*NTUKIT, "--version"], text=True)
        == f"ntukit {ntukit.__version__}\n"
    )


@pytest.mark.parametrize(
    ("module", "unneeded"),
    [("building", "ntukit._sampling"), ("reading", "ntukit._build"), ("demo", "ntukit._build")],
)
def test_a_command_starts_without_what_it_does_not_need(module, unneeded):
    code = f"import sys, ntukit._cli.{module}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", unneeded}.intersection(imported)


@pytest.mark.parametrize("command", ["info", "verify", "bench"])
def test_a_failure_is_one_line_and_a_non_zero_exit(command, tmp_path):
    result = cli(command, tmp_path / "absent")
    assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
    assert result.err.startswith(f"error: {tmp_path / 'absent'} is no ntukit store")


def test_the_script_is_the_same_command_and_is_quiet_in_a_log(source, videos, tmp_path):
    command = [sys.executable, ROOT / "scripts" / "preprocess.py", source, "--out", tmp_path]
    result = subprocess.run(command, capture_output=True, check=True)
    assert_holds(tmp_path, videos)
    assert result.stdout.startswith(b"Wrote 13 videos, 208 frames in")
    assert b"\r" not in result.stderr


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(source, tmp_path):
    import fcntl
    import termios

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    command = [*NTUKIT, "preprocess", source, "--out", tmp_path, "--workers=1"]
    subprocess.run(command, stderr=terminal, check=True)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    os.close(terminal)
    assert all(text in shown for text in ("converting videos: 100%", "13/13", "video/s", "<00:00"))


def test_info(store, videos):
    facts = json.loads(cli("info", store.path, "--json", "--frames-per-clip", 4).out)
    points = sum(int((maps > 0).sum()) for maps in videos.values())
    expected = {"videos": 13, "frames": 208, "points": points, "stored_bytes": size(store)}
    expected.update({"lossless": True, "clips": 69, "dropped": 1, "format_version": 1})
    assert {key: facts[key] for key in expected} == expected
    train = {"videos": 9, "clips": 48, "dropped": 1, "published": 40_320}
    assert facts["protocols"]["ntu60-xsub"]["train"] == train
    lines = cli("info", store.path, "--frames-per-clip", 4).out.splitlines()
    assert ["ntu60-xsub", "train", "9", "40,320", "48", "1"] in [line.split() for line in lines]


def test_bench_measures_and_advises(store):
    result = cli("bench", store.path, "--seconds", 0.05, "--frames-per-clip", 4)
    assert result.status == 0
    assert result.out.count("clips/s") >= 3
    assert "Use num_threads=" in result.out


@pytest.mark.parametrize(
    ("full", "stored_gb", "advice", "has_window"),
    [(5000, 99, "'full'.", False), (80, 5, "cache_gb=6.", False), (80, 99, "cache_gb=7.", True)],
)
def test_the_advice_follows_the_figures(store, config, full, stored_gb, advice, has_window):
    plan = maker_of(ntukit.ClipSampler(store, config)).plan
    text = advise(Rates({1: 1000, 2: 1900, 4: 2000}, full, 900), plan, stored_gb * 10**9, 10**10)
    assert ("num_threads=2" in text, advice in text, "windowed" in text) == (True, True, has_window)


def test_the_demo_runs_from_zips_to_a_picture(tmp_path):
    output = subprocess.check_output([*NTUKIT, "demo", tmp_path], text=True)
    trained = "test videos right" if find_spec("pytorch_lightning") else '".[lightning]"'
    assert all(text in output for text in ("Wrote 24 videos", "clips/s", trained))
    assert (tmp_path / "clip.gif").read_bytes().startswith(b"GIF89a")
