import os

import pytest

from normcheck._core.machine import usable_cores

V1 = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "12800000 100000"}, 64),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "800000 100000"}, 2),
        ("0::/pod", {"other/cpu.max": "100000 100000"}, 64),
        ("5:cpuset:/\n4:cpu,cpuacct:/docker/1f", V1 | {"cpu/cpu.cfs_quota_us": "400000"}, 4),
        ("1:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_limits_the_cores(folder, monkeypatch, cgroup, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    if cgroup:
        folder.write("proc/self/cgroup", cgroup)
    for name, text in files.items():
        folder.write(f"sys/fs/cgroup/{name}", text)
    assert usable_cores(folder.path) == cores
