from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctk import UsageError
from ctk.clusters import probe, slurm
from ctk.clusters.host import Host
from ctk.clusters.profile import Profile


def test_node_groups():
    lines = [
        "Welcome!",
        "gpu*|7-00:00:00|12|48+|510000|gpu:a100:4(S:0-1),mps:400",
        "mig|3:00:00|2|48|510000|gpu:a100_3g.20gb:4(S:0,2),gpu:a100_1g.5gb:8(S:1,3)",
        "old|infinite|1|8|32000|gpu:2",
        "cpu|n/a|100|64|250000|(null)",
    ]
    groups = slurm.parse_node_groups(lines)

    assert [(g.partition, g.is_default, g.max_seconds, g.gpus) for g in groups] == [
        ("gpu", True, 604800, {"a100": 4}),
        ("mig", False, 10800, {"a100_3g.20gb": 4, "a100_1g.5gb": 8}),
        ("old", False, None, {"": 2}),
        ("cpu", False, None, {}),
    ]


def test_slices_are_told_from_whole_gpus():
    slices = ["a100_1g.5gb", "3g.40gb", "nvidia_h100_80gb_hbm3_2g.20gb", "1g_10gb", "A100-MIG"]
    whole = ["", "a100_80gb", "a10g_24gb", "t4g_16gb", "v100d32q", "gh200", "mi300a"]
    assert [name for name in slices + whole if slurm.is_mig_slice(name)] == slices


NODE = (
    "NodeName=n CPUAlloc=0 CPUTot=48 Gres=gpu:a100:4(S:0-1) OS=Linux 5.14 #1 SMP RealMemory=9000 "
    "{} State=IDLE ThreadsPerCore=2 Partitions=gpu,long Reason=was CPUTot=1\n"
)


@pytest.mark.linux
@pytest.mark.parametrize(
    ("reserved", "cpus", "megabytes"),
    [
        ("CPUEfctv=46 CoreSpecCount=2 CPUSpecList=46-47 MemSpecLimit=1000", 46, 8000),
        ("CoreSpecCount=2", 44, 9000),
        ("CPUSpecList=0-1,24", 45, 9000),
        ("MemSpecLimit=1000", 48, 8000),
    ],
)
def test_the_probe_takes_off_what_nodes_reserve(tmp_path, reserved, cpus, megabytes):
    (tmp_path / "nodes").write_text(NODE.format(reserved) * 3000 + NODE.format(""))
    (tmp_path / "sinfo").write_text(
        "gpu|n/a|3001|48|9000|gpu:a100:4(S:0-1)\n"
        "long|n/a|3000|48|9000|gpu:a100:4(S:0-1)\n"
        "long|n/a|5|48|9000|(null)\n"
    )
    setup = f"""sbatch() {{ :; }}; sinfo() {{ cat {tmp_path}/sinfo; }}
        getconf() {{ echo glibc 2; }}
        scontrol() {{ if [[ $* == *node ]]; then cat {tmp_path}/nodes; fi; }}"""

    facts = probe.probe(Host("here", setup=setup), Profile(root=str(tmp_path)))

    assert sorted((g.partition, g.count, g.cpus, g.megabytes) for g in facts.node_groups) == [
        ("gpu", 1, 48, 9000),
        ("gpu", 3000, cpus, megabytes),
        ("long", 5, 48, 9000),
        ("long", 3000, cpus, megabytes),
    ]


def test_jobs():
    lines = [
        "squeue: a plugin says hello",
        "7|PENDING|ReqNodeNotAvail, Reserved for maintenance|N/A|/a|b",
        "8_[2-3%1]|CANCELLED by 1000|0:0|1700000000|/c",
        "9_4|A_STATE_OF_THE_FUTURE|None|Unknown|/d",
        "9_4.batch|COMPLETED|0:0|1|",
    ]
    assert [(r.job_id, r.task, r.state, r.start, r.workdir) for r in slurm.parse_jobs(lines)] == [
        ("7", None, "pending", None, "/a|b"),
        ("8", 2, "cancelled", 1700000000, "/c"),
        ("8", 3, "cancelled", 1700000000, "/c"),
        ("9", 4, "unknown", None, "/d"),
    ]


@given(st.sets(st.integers(0, 60), min_size=1))
def test_an_array_is_read_back(tasks):
    assert slurm.parse_array(slurm.format_array(tasks)) == sorted(tasks)


@given(st.lists(st.lists(st.text("0123456789_[]-,:%*²aN"), min_size=5, max_size=6).map("|".join)))
def test_no_reply_is_taken_for_success_or_crashes(lines):
    assert all(report.state == "unknown" for report in slurm.parse_jobs(lines))
    assert all(group.count >= 0 for group in slurm.parse_node_groups(lines))


@given(st.text("0123456789-,: "))
def test_any_array_is_tasks_or_a_clear_error(spec):
    with suppress(UsageError):
        assert 0 < len(slurm.parse_array(spec)) <= slurm.MAX_ARRAY_TASKS
