"""Counting free GPUs, from the forms in which Slurm's source prints a node."""

import pytest

import ctk
from ctk.clusters import free_gpus, profile
from ctk.clusters.ssh import SshHost
from ctk.common.errors import Unreachable

PARTITIONS = "partition main up\npartition short up\npartition old down\n"
SHARDED = "Gres=gpu:a100:4(S:0-1),shard:a100:16(S:0-1) GresUsed=gpu:a100:1(IDX:3),"


def node(fields):
    usual = "CPUAlloc=1 CPUTot=8 RealMemory=900 AllocMem=1 State=MIXED Partitions=main"
    return f"nodes count=1 {usual} Gres=gpu:a100:4 GresUsed=gpu:a100:1(IDX:0) {fields}\n"


def free(fields):
    return {gpus.type: gpus.free for gpus in free_gpus.parse(PARTITIONS + node(fields))}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("Gres=gpu:4(S:0-1) GresUsed=gpu:(null):3(IDX:0,2-3)", {"gpu": 1}),
        ("Gres=tmp:844G,gpu:4 GresUsed=tmp:0,gpu:1", {"gpu": 3}),
        ("GresUsed=gpu:2", {"a100": 2}),
        (
            "Gres=gpu:a100:2(S:0),gpu:a100:1(S:1),gpu:a100_1g.5gb:7(S:1) "
            "GresUsed=gpu:a100:0(IDX:N/A),gpu:a100_1g.5gb:2(IDX:3,5)",
            {"a100": 3, "a100_1g.5gb": 5},
        ),
        (SHARDED + "shard:a100:3(3/4,0/4,0/4,0/4)", {"a100": 2, "shard:a100": 9}),
        (SHARDED + "shard:a100:1(IDX:0)", {"a100": 2, "shard:a100": 8}),
        (SHARDED + "shard:a100:0", {"a100": 3, "shard:a100": 12}),
        ("Gres=gpu:2,shard:8 GresUsed=gpu:0,shard:(null):2(1/4,1/4)", {"gpu": 0, "shard": 6}),
        ("Gres=gpu:a100:2,mps:200 GresUsed=gpu:a100:0,mps:a100:50(50/100,0/100)", {"a100": 1}),
        ("Partitions=hidden", {}),
    ],
)
def test_gpus_slices_and_shards(fields, expected):
    assert free(fields) == expected


@pytest.mark.parametrize(
    "fields",
    [
        *(f"State={state}" for state in ("DOWN", "FUTURE", "IDLE*", "IDLE+NOT_RESPONDING")),
        *(f"State=MIXED+{flag}" for flag in ("DRAIN", "RESERVED", "MAINTENANCE", "PLANNED")),
        "CPUAlloc=6 CPUEfctv=6",
        "AllocMem=800 MemSpecLimit=100",
        "Partitions=old",
    ],
)
def test_a_node_that_takes_no_job_has_none_free(fields):
    assert free(fields) == {"a100": 0}


def test_a_node_counts_once_and_in_each_of_its_partitions():
    asleep = "count=2 State=IDLE+CLOUD+POWERED_DOWN GresUsed=gpu:a100:0(IDX:N/A)"
    reply = PARTITIONS + node(f"{asleep} Partitions=main,short,old") + node("") + node("State=DOWN")

    (gpus,) = free_gpus.parse(reply)

    assert (gpus.free, gpus.total, gpus.most_on_one_node) == (11, 16, 4)
    assert gpus.partitions == {"main": 11, "old": 0, "short": 8}


def test_an_unreachable_cluster_hides_no_other(project, monkeypatch, capsys):
    asked = []

    def connect(host, *, may_ask):
        asked.append((host.name, may_ask))
        if host.name == "away":
            raise Unreachable("the stand-in for SSH does not reach away.")

    monkeypatch.setattr(SshHost, "connect", connect)
    monkeypatch.setattr(SshHost, "call", lambda *_: PARTITIONS + node(""))
    for name in ("away", "near"):
        profile.save(name, {"host": f"{name}.test"})
    assert [found.free_gpus for found in ctk.list_clusters()] == [None, None] and not asked

    away, near = ctk.list_clusters(free=True)

    assert away.free_gpus is None and near.free_gpus[0].free == 3
    assert asked == [("away", False), ("near", False)]
    assert "does not reach away" in capsys.readouterr().err
