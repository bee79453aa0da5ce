import os

import pytest
from services.subjects import in_child, is_right, network, open_session, settled_threads

import onnxjit
from onnxjit.runtime import cgroups
from onnxjit.runtime.threads import available_cores

V2 = "30 20 0:26 {root} {top}/v2 rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 20 0:27 {root} {top}/sets rw - cgroup cgroup rw,cpuset\n"
    "32 20 0:28 {root} {top}/v1 rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "1000\n"}


def v2(folder, quota):
    return {f"{folder}/cpu.max": f"{quota} 1000\n"}


@pytest.mark.parametrize(
    ("groups", "root", "files", "cores"),
    [
        ("0::/", "/", v2("v2", "max"), 64),
        ("0::/", "/", v2("v2", 2500), 3),
        ("0::/", "/", v2("v2", 100), 1),
        ("0::/", "/", v2("v2", 100_000), 64),
        ("0::/pod/app", "/", v2("v2/pod", 4000) | v2("v2/pod/app", "max"), 4),
        ("0::/pod/app", "/", v2("v2/pod", 4000) | v2("v2/pod/app", 2000) | v2("v2/other", 1), 2),
        ("2:cpu,cpuacct:/a/b\n1:cpuset:/c", "/", v1("v1/a", 6000) | v1("v1/a/b", -1), 6),
        ("2:cpu,cpuacct:/a\n1:cpuset:/c\n0::/c", "/", v1("v1/c", 1) | v1("sets/a", 1), 64),
        ("2:cpu,cpuacct:/docker/1f/job", "/docker/1f", v1("v1", 8000) | v1("v1/job", 5000), 5),
        ("2:cpu,cpuacct:/elsewhere", "/docker/1f", v1("v1", 8000), 8),
    ],
)
def test_the_tightest_quota_counts(tmp_path, monkeypatch, groups, root, files, cores):
    mounts = "20 1 8:1 / / rw - ext4 /dev/sda rw\n" + (V1 + V2).format(root=root, top=tmp_path)
    for name, text in (files | {"cgroup": groups + "\n", "mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64))
    assert available_cores() == cores


def test_a_system_may_hide_its_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "PROCESS", tmp_path)
    assert available_cores() == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("environment", "option", "threads"),
    [
        ({}, 0, 1),
        ({"ORT_INTRA_OP_NUM_THREADS": "0"}, 0, 1),
        ({"ORT_INTRA_OP_NUM_THREADS": "3"}, 0, 3),
        ({"ORT_INTRA_OP_NUM_THREADS": "3", "ONNXJIT_NUM_THREADS": "2"}, 0, 2),
        ({"ONNXJIT_NUM_THREADS": "2"}, 3, 3),
    ],
)
def test_the_option_beats_the_environment_which_beats_the_affinity(environment, option, threads):
    def serve():
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        os.environ.update(environment)
        assert is_right(open_session(network(), option))
        assert settled_threads(threads)

    in_child(serve)


@pytest.mark.parametrize("text", ["-1", "two", "1.5"])
def test_a_count_that_is_no_number_is_refused(monkeypatch, text):
    monkeypatch.setenv("ORT_INTRA_OP_NUM_THREADS", text)
    with pytest.raises(onnxjit.InvalidArgument, match="ORT_INTRA_OP_NUM_THREADS"):
        open_session(network(), 0)
