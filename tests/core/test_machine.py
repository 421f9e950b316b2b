import os

import pytest

from ntukit._core import machine

from helpers import write_tree

SRUN = {"SLURM_NTASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "4(x2)", "SLURM_CPUS_ON_NODE": "24"}


@pytest.fixture
def pretend(tmp_path, monkeypatch):
    def set_up(cores=24, env=(), own="", files=()):
        for variable in [key for key in os.environ if key.startswith(("SLURM", "LOCAL_WORLD"))]:
            monkeypatch.delenv(variable)
        for variable, value in dict(env).items():
            monkeypatch.setenv(variable, value)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
        write_tree(tmp_path, {**dict(files), "own": own.encode()})
        monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")

    return set_up


@pytest.mark.parametrize(
    ("cores", "env", "local_ranks", "expected"),
    [
        (24, {}, None, 24),
        (24, {}, 4, 6),
        (2, {}, 4, 1),
        (24, {"LOCAL_WORLD_SIZE": "8"}, None, 3),
        (6, {**SRUN, "SLURM_CPUS_PER_TASK": "6"}, 4, 6),
        (6, {"SLURM_NTASKS": "4", "SLURM_CPUS_PER_TASK": "6"}, 4, 6),
        (6, SRUN, 4, 6),
        (24, SRUN, None, 6),
        (24, {**SRUN, "SLURM_CPUS_PER_TASK": "5"}, 4, 5),
        (24, {"SLURM_NTASKS": "1", "SLURM_CPUS_PER_TASK": "24"}, 4, 6),
        (24, {"SLURM_NTASKS": "2", "SLURM_CPUS_PER_TASK": "24", "LOCAL_WORLD_SIZE": "4"}, 4, 6),
    ],
)
def test_a_ranks_share_of_the_cores(pretend, cores, env, local_ranks, expected):
    pretend(cores, env)
    assert machine.cores_per_rank(local_ranks) == expected


@pytest.mark.parametrize(
    ("own", "files", "expected"),
    [
        ("0::/", {"cpu.max": b"max 100000"}, 24),
        ("0::/job/step", {"job/cpu.max": b"750000 100000", "job/step/cpu.max": b"max 1000"}, 8),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": b"-1", "cpu/cpu.cfs_period_us": b"100"}, 24),
        ("3:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": b"400", "cpu/cpu.cfs_period_us": b"100"}, 4),
    ],
)
def test_a_containers_cpu_quota_counts(pretend, own, files, expected):
    pretend(own=own, files=files)
    assert (machine.usable_cores(), machine.cores_per_rank(2)) == (expected, expected // 2)


@pytest.mark.parametrize(
    ("own", "limits", "held"),
    [
        ("0::/job/step", {"memory.max": b"1000"}, b"anon 300\nfile 600\n"),
        ("0::/job", {"memory.max": b"max", "memory.high": b"1000"}, b"anon 100\nshmem 200"),
        ("0::/job", {"memory.max": b"1000", "memory.high": b"2000"}, b"anon 300"),
        ("4:memory:/job", {"memory.limit_in_bytes": b"1000"}, b"shmem 9\ntotal_rss 300"),
    ],
)
def test_a_jobs_memory_limit_counts(pretend, own, limits, held):
    folder = "memory/job" if "memory" in own else "job"
    files = {f"{folder}/{file}": data for file, data in {**limits, "memory.stat": held}.items()}
    pretend(own=own, files={**files, "job/step/memory.max": b"max"})
    assert machine.available_memory() == 700
