"""What a job asks for on a cluster that ctk knows by its probe: slices, shards, reserved cores."""

import pytest
from support.offline import directives, save_facts

import ctk
from ctk.builds import targets
from ctk.clusters import profile
from ctk.clusters.cluster import Cluster
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import resolve

WHOLE = "gpu*|infinite|2|48|510000|gpu:a100:4(S:0-1),shard:a100:16"
SLICES = "gpu*|infinite|4|48|510000|gpu:a100_1g.5gb:28"


def add(*sinfo, **keys):
    profile.save("lab", {"default": True, **keys})
    save_facts("lab", sinfo)


def asked(*names, **options):
    found = directives(ctk.dry_run("train.py", **options))
    return [found.get(f"--{name}") for name in names]


def image_is_for(**options):
    cluster = Cluster("lab")
    return targets.for_job(cluster, resolve(RunOptions(**options), cluster)).gpu_types


@pytest.mark.parametrize(
    ("sinfo", "gpus", "expected"),
    [
        ([WHOLE, SLICES], 4, [None, "1", "gpu:a100:4", "48", "472G"]),
        ([WHOLE, SLICES], 8, [None, "2", "gpu:a100:4", "48", "472G"]),
        ([WHOLE, SLICES], "a100_1g.5gb:1", [None, "1", "gpu:a100_1g.5gb:1", "1", "16G"]),
        ([WHOLE, SLICES.replace("gpu*", "mig")], 4, [None, "1", "gpu:4", "48", "472G"]),
        ([WHOLE.replace("gpu*", "big"), SLICES], 4, ["big", "1", "gpu:4", "48", "472G"]),
        (
            ["gpu*|infinite|2|8|900|gpu:1g.5gb:7,gpu:a100:2"],
            2,
            [None, "1", "gpu:a100:2", "8", None],
        ),
    ],
)
def test_slices_are_chosen_only_by_name(project, sinfo, gpus, expected):
    add(*sinfo)
    assert asked("partition", "nodes", "gres", "cpus-per-task", "mem", gpus=gpus) == expected


def test_slices_in_any_of_the_named_partitions_are_avoided(project):
    add(WHOLE, SLICES.replace("gpu*", "mig"))
    assert asked("gres", gpus=1, partition="gpu,mig") == ["gpu:a100:1"]


@pytest.mark.parametrize(
    ("sinfo", "options", "message"),
    [
        ([SLICES], {"gpus": 1}, r"only slices(?s:.*)--gpus TYPE:1.*a100_1g.5gb"),
        ([WHOLE, SLICES], {"gpus": 12}, r"needs 3 such nodes, and lab has 2\.\nUse --gpus 8"),
        (
            [WHOLE.replace("gpu*", "big"), SLICES],
            {"gpus": 1, "partition": "gpu"},
            r"no whole GPUs\.\nThese partitions have them: big",
        ),
    ],
)
def test_slices_do_not_make_up_for_whole_gpus(project, sinfo, options, message):
    add(*sinfo)
    with pytest.raises(ctk.UsageError, match=message):
        ctk.dry_run("train.py", **options)


def test_unnamed_gpus_beside_slices_are_warned_of(project, capsys):
    add("gpu*|infinite|2|48|510000|gpu:4", SLICES)
    assert asked("gres", gpus=4) == ["gpu:4"]
    assert "may give this job slices" in capsys.readouterr().err


def test_a_job_without_gpus_shares_the_image_of_the_default_gpus(project):
    add(WHOLE, SLICES)
    assert image_is_for() == image_is_for(gpus=1) == ("a100",)
    add(SLICES)
    assert image_is_for() == ("a100_1g.5gb",)


def test_a_sites_advice_is_cut_to_what_its_nodes_can_give(project):
    add("gpu*|infinite|2|62|480000|gpu:l40s:4", "cpu|infinite|9|192|900000|(null)", site="vulcan")

    assert asked("cpus-per-task", "mem", gpus=4) == ["62", "480000M"]
    assert asked("cpus-per-task", "mem", gpus=2) == ["32", "240G"]


@pytest.mark.parametrize(
    ("gres", "options", "types"),
    [
        ("shard:1", {}, ("a100", "v100")),
        ("shard", {"gpus": 1}, ("a100", "v100")),
        ("tmp:10G,gres/shard:a100:2", {"gpus": "A100:1"}, ("a100",)),
        ("mps:50", {"nodes": 2}, ("a100", "v100")),
    ],
)
@pytest.mark.parametrize("gpu_option", ["gres", "gpus-per-node"])
def test_a_part_of_a_gpu_is_the_jobs_gpu(project, gres, options, types, gpu_option):
    add(WHOLE, "gpu*|infinite|1|8|9000|gpu:v100:1", require_gpu=True, gpu_option=gpu_option)
    options = options | {"sbatch": [f"--gres={gres}"]}

    assert asked("gres", "gpus-per-node", **options) == [gres, None]
    assert "gpus_per_node=1 " in ctk.dry_run("train.py", **options)
    assert image_is_for(**options) == types


def test_a_job_with_a_shard_gets_the_driver_and_can_be_run_again(sim):
    run = sim.finished(sbatch=["--gres=shard:a100:2"])
    assert "--nv" in sim.container()[0]

    again = ctk.rerun(run)

    assert directives(ctk.show(again).script)["--gres"] == "shard:a100:2"


@pytest.mark.parametrize("gpus", [2, "a100:1"])
def test_a_shard_does_not_silently_replace_other_gpus(project, gpus):
    add(WHOLE)
    with pytest.raises(ctk.UsageError, match="a part of one GPU on each node"):
        ctk.dry_run("train.py", gpus=gpus, sbatch=["--gres=shard:1"])


@pytest.mark.parametrize("gres", ["gpumem:20G", "shard:0"])
def test_another_gres_is_no_gpu(project, gres):
    add(WHOLE)
    assert asked("gres", gpus=1, sbatch=[f"--gres={gres}"]) == [f"gpu:1,{gres}"]
    assert "gpus_per_node=0 " in ctk.dry_run("train.py", sbatch=[f"--gres={gres}"])
