"""Held allocations without a cluster: what a run gets of one, its queue, and what nodes keep."""

import subprocess
from pathlib import Path, PurePosixPath

import pytest

import ctk
from ctk.clusters.cluster import Cluster
from ctk.common.errors import CtkError, UsageError
from ctk.jobs import script
from ctk.jobs.folder import RunFolder
from ctk.jobs.held import Held
from ctk.jobs.options import RunOptions
from ctk.jobs.placement import place
from ctk.jobs.resources import Resources
from ctk.jobs.spec import JobSpec
from ctk.runs import launch, lookup
from ctk.runs.access import visit
from ctk.runs.submitting.submit import submit

LIBRARY = Path(script.__file__).with_name("lib")
WHOLE = Resources(nodes=2, gpus_per_node=4, gpu_type="a100", cpus_per_node=16, seconds=3600)
HELD = Held(RunFolder(PurePosixPath("/r/runs/bcdfghjk")), "sim", WHOLE, RunOptions())


@pytest.mark.parametrize(
    ("flags", "nodes", "gpus", "cpus", "seconds"),
    [
        ({}, 2, 4, 16, 3600),
        ({"nodes": 1}, 1, 4, 16, 3600),
        ({"gpus": "1"}, 1, 1, 4, 3600),
        ({"gpus": "A100:6"}, 2, 3, 12, 3600),
        ({"gpus": "2", "nodes": 2, "cpus": 2}, 2, 1, 2, 3600),
        ({"gpus": "0", "time": "90s"}, 1, 0, 16, 90),
    ],
)
def test_a_run_gets_all_of_an_allocation_or_the_part_that_it_names(
    flags, nodes, gpus, cpus, seconds
):
    part = HELD.part_for(RunOptions(**flags))

    assert (part.nodes, part.gpus_per_node, part.cpus_per_node) == (nodes, gpus, cpus)
    assert part.seconds == seconds


@pytest.mark.parametrize(
    "flags",
    [{"gpus": "10"}, {"gpus": "5"}, {"gpus": "h100:1"}, {"nodes": 3}, {"cpus": 17}, {"time": "2h"}],
)
def test_a_run_that_could_never_start_is_refused(flags):
    with pytest.raises(UsageError, match="does not fit allocation bcdfghjk, which has 2 nodes"):
        HELD.part_for(RunOptions(**flags))


def hold(sim, state="RUNNING", **options):
    placement = launch.place_session("allocation", ["true"], {"force": True, **options})
    held = submit(JobSpec(placement, sim.image, sim.runtime, "allocation", idle_seconds=60))
    sim.set_queue(held, state, "Priority" if state == "PENDING" else "None")
    return held


def spec_inside(sim, held, *command, **options):
    inside = launch._held(held)
    placement = place(
        *launch.read_request(command or ["true"], options, inside=inside), inside=inside
    )
    return JobSpec(placement, sim.image, sim.runtime)


def entries(held):
    return sorted(Path(held.folder).glob("queue/[0-9]*"))


def test_an_allocations_flags_come_between_ctk_toml_and_the_runs(sim):
    Path("ctk.toml").write_text('[run]\ngpus = 8\nrequeue = 3\nenv = { A = "toml", B = "toml" }\n')
    held = hold(sim, gpus=2, env=["B=held", "C=held"])

    placement = spec_inside(sim, held, env=["C=run"]).placement

    assert placement.variables == {"A": "toml", "B": "held", "C": "run"}
    assert (placement.resources.gpus_per_node, placement.stop) == (2, None)
    with pytest.raises(UsageError, match="--requeue needs a Slurm job of the run's own"):
        spec_inside(sim, held, requeue=1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "import os\nos.environ['CUDA_VISIBLE_DEVICES'] = '0'"),
        ("a.sh", "CUDA_VISIBLE_DEVICES=0 python train.py"),
        ("a.sh", "export CUDA_VISIBLE_DEVICES=0\npython train.py"),
    ],
)
def test_code_that_chooses_its_gpus_gets_whole_nodes_only(sim, name, text):
    Path(name).write_text(text)
    held = hold(sim, gpus=2)

    assert spec_inside(sim, held, name).placement.resources.gpus_per_node == 2
    with pytest.raises(UsageError, match="could take the GPU of another run"):
        spec_inside(sim, held, name, gpus=1)


@pytest.mark.parametrize(
    ("slurm", "is_granted", "state"),
    [
        ("PENDING", False, "pending"),
        ("RUNNING", False, "pending"),
        ("RUNNING", True, "running"),
        ("TIMEOUT", True, "timeout"),
        ("PREEMPTED", True, "preempted"),
        ("CANCELLED", False, "cancelled"),
        ("COMPLETED", True, "cancelled"),
        (None, True, "unknown"),
    ],
)
def test_an_unfinished_run_shares_the_fate_of_its_allocation(sim, slurm, is_granted, state):
    held = hold(sim, "PENDING")
    run = submit(spec_inside(sim, held))
    if is_granted:
        Path(held.folder, "granted").mkdir()
        Path(held.folder, "granted", entries(held)[0].name).touch()

    sim.set_queue(held, slurm)

    assert ctk.status(run).state == state
    assert len(sim.submitted) == 1 and lookup.find_cached(held.job_id).run.id == held.id


def test_a_cancelled_run_leaves_the_queue_and_continues_as_a_job_of_its_own(sim):
    held = hold(sim, "PENDING")
    run, other = (submit(spec_inside(sim, held, array="0-1")) for _ in range(2))
    with pytest.raises(UsageError, match="only jobs of one Slurm cluster can wait"):
        sim.submit(after=run.id)

    assert ctk.cancel(run).state == "cancelled"

    assert [entry.name.split("-")[1] for entry in entries(held)] == [other.id] * 2
    assert ctk.status(held).state == "pending"
    resumed = ctk.resume(run, force=True)
    assert resumed.allocation is None and resumed.job_id != held.job_id


@pytest.mark.parametrize("state", ["timeout", "preempted", "cancelled"])
def test_a_run_that_has_left_its_allocation_says_what_ended_it(sim, state):
    held = hold(sim)
    run = submit(spec_inside(sim, held))
    entries(held)[0].unlink()
    Path(run.folder, "attempts/1").mkdir(parents=True)
    notes = f"job_id {run.job_id}\nterminated yes\nexit_code 143\nended_by {state}\n"
    Path(run.folder, "attempts/1/job").write_text(notes)

    assert ctk.status(run).state == state


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs Slurm 22.05"),
        ({"idle": "0"}, "would end as it"),
        ({"cluster": "local"}, "no queue"),
    ],
)
def test_an_allocation_that_could_not_work_is_refused(sim, options, cause):
    cluster = Cluster("sim")
    cluster.facts.slurm = "21.08.8"
    cluster.save_facts()

    with pytest.raises(CtkError, match=cause):
        ctk.alloc(**options)


def test_what_is_no_living_allocation_takes_no_run(sim):
    held = hold(sim, "TIMEOUT")
    with pytest.raises(CtkError, match=f"allocation {held.id} has ended"):
        submit(spec_inside(sim, held))
    assert [path.name for path in (sim.root / "runs").iterdir()] == [held.id]
    with pytest.raises(UsageError, match="is an allocation, which has no command"):
        ctk.rerun(held)
    with pytest.raises(UsageError, match="is not a held allocation"):
        ctk.run("true", inside=sim.submit())


def test_a_job_of_an_earlier_release_cannot_be_entered(sim):
    run = sim.submit()
    sim.set_queue(run, "RUNNING")
    Path(run.folder, "attempts/1").mkdir(parents=True)
    Path(run.folder, "attempts/1/job").write_text(f"job_id {run.job_id}\nnodes n1\n")
    with pytest.raises(UsageError, match="Its nodes are n1"):
        visit.find(run, node="n2")
    Path(run.folder, "lib/visit.sh").unlink()

    with pytest.raises(CtkError, match="submitted by an earlier ctk"):
        visit.find(None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"array": "0-1"}, "a sweep has many tasks"),
        ({"nodes": 2}, "has 2 nodes"),
        ({"launcher": "srun", "procs": 2}, "has 2 tasks"),
        ({"requeue": 1}, "runs unattended"),
    ],
)
def test_one_terminal_serves_one_task(sim, options, cause):
    with pytest.raises(UsageError, match=cause):
        ctk.dry_run("true", interactive=True, **options)


def bash(folder, files, code):
    sources = [f"source {LIBRARY}/{name}.sh" for name in files]
    text = "\n".join([*sources, "shopt -s nullglob", code])
    return subprocess.run(
        ["bash", "-c", text], cwd=folder, capture_output=True, text=True, check=True
    )


@pytest.mark.linux
@pytest.mark.parametrize(
    ("granted", "requests", "expected"),
    [
        ("", ["1 1", "1 2", "1 1", "1 1"], ["a=0", "b=0,1", "a=1", None]),
        ("", ["2 1", "2 1", "2 1"], ["a=0 b=0", "a=1 b=1", None]),
        # A small run does not pass a large one that waits, unless it needs no GPU.
        ("a=0", ["2 2", "1 1", "1 0"], [None, None, "a="]),
        ("a=0 b=1", ["2 1"], ["a=1 b=0"]),
    ],
)
def test_no_gpu_is_granted_twice(tmp_path, granted, requests, expected):
    for name in ("queue", "granted"):
        (tmp_path / "held" / name).mkdir(parents=True)
    (tmp_path / "held/granted/0-old").write_text(f"7 0 {granted}\n")
    for number, request in enumerate(requests, 1):
        nodes, gpus = request.split()
        (tmp_path / f"r{number}").mkdir()
        (tmp_path / f"r{number}/request.sh").write_text(
            f"wanted_nodes={nodes} wanted_gpus={gpus} most_at_once=0 on_terminal=yes"
        )
        (tmp_path / f"held/queue/{number}-r{number}").touch()

    settings = "run_dir=$PWD/held nodes=(a b) gpus_per_node=2 SLURM_JOB_ID=7"
    bash(tmp_path, ["hold"], f"{settings}; start_what_fits; start_what_fits")

    grants = [tmp_path / f"held/granted/{n}-r{n}" for n in range(1, len(requests) + 1)]
    assert [path.read_text()[4:-1] if path.exists() else None for path in grants] == expected


@pytest.mark.linux
@pytest.mark.parametrize(
    ("devices", "place", "own"),
    [("4,6,7", "n10=0 n1=1,2", "6,7"), ("MIG-a,MIG-b", "n1=1", "MIG-b"), ("0,1", "n1=", "")],
)
def test_a_run_sees_only_its_own_gpus(tmp_path, devices, place, own):
    code = f"CUDA_VISIBLE_DEVICES={devices} CTK_PLACE='{place}' node_name=n1; narrow_to_place"

    result = bash(tmp_path, ["inside"], f"{code}; printenv CUDA_VISIBLE_DEVICES")

    assert result.stdout == f"{own}\n"


@pytest.mark.linux
def test_a_node_keeps_what_is_in_use_and_the_latest(tmp_path):
    code = """
        root=$PWD kept_dir=$PWD/held/kept
        mkdir -p held/kept datasets && ln -s ../source datasets/
        copy() { echo copied && cp source "$1"; }
        run() {
            own_dir=$PWD/ctk-$1 private_dir=$PWD/ctk-$1/.ctk && mkdir -p "$private_dir"
            provide thing "$PWD/datasets/source" copy && cat "$private_dir/thing"
        }
        echo one >source && run 1 && run 2
        echo second >source && run 3 && rm -r ctk-3
        echo the third >source && run 4
        cat ctk-1/.ctk/thing && ls held/kept/thing | wc -l
    """

    lines = bash(tmp_path, ["scratch", "kept"], code).stdout.splitlines()

    assert lines == ["copied", "one", "one", "copied", "second", "copied", "the third", "one", "2"]


@pytest.mark.linux
def test_an_ending_allocation_waits_for_living_runs_and_clears_dead_ones_away(tmp_path):
    code = """
        own_dir=$PWD/held kept_dir=$PWD/held/kept && mkdir -p held/kept ctk-{alive,dead,other}/.ctk
        for run in alive dead; do ln -s "$kept_dir" ctk-$run/.ctk/kept; done
        true & wait $! && echo $! >ctk-dead/.ctk/owner
        { sleep 0.5 && ls -d ctk-alive; } & echo $! >ctk-alive/.ctk/owner
        clear_runs_away && echo ctk-*
    """

    assert bash(tmp_path, ["scratch", "kept"], code).stdout == "ctk-alive\nctk-other\n"
