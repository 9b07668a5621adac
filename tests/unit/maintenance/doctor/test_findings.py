"""What the doctor concludes from a job on GPUs, which is written out here as it would report."""

import hashlib
import json
from datetime import datetime, timezone

import pytest

from ctk.jobs.resources import Resources
from ctk.maintenance.doctor import experiment, findings
from ctk.maintenance.doctor.evidence import Evidence
from ctk.runs.model import Attempt, Run

STAGES = {
    "node": {"infiniband": ["mlx5_0"], "driver": "580.65.06"},
    "staged file": {"sha256": hashlib.sha256(experiment.STAGED).hexdigest()},
    "outputs": {},
    "kept file": {},
    "framework": {"name": "torch", "version": "2.9.0"},
    "devices": {"gpus": ["A100"]},
    "libcuda": {"paths": ["/.singularity.d/libs/libcuda.so.1"]},
    "kernel": {"is_right": True, "on_gpu": True},
    "rendezvous": {"backend": "nccl", "ranks": 2},
    "all-reduce": {"is_right": True},
    "bandwidth": {"bytes": 200_000_000, "seconds": 0.01},
    "shutdown": {},
}
CONNECTED = "n:1:2 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/{}/0\n"


class Job:
    def __init__(self, folder, nodes=("n1", "n2")):
        self.nodes, self.outputs = list(nodes), folder / "outputs"
        self.stages = {node: {name: dict(STAGES[name]) for name in STAGES} for node in nodes}
        self.gpus = {node: [("580.65.06", "A100")] for node in nodes}
        self.with_step, self.log, self.state = set(nodes), "", "completed"
        self.outputs.mkdir()
        for node in nodes:
            for kind in ("output", "kept"):
                (self.outputs / f"{kind}.{node}.txt").write_text(f"bcdfghjk {node}\n")
        self.write_nccl_log(CONNECTED.format("IB"))

    def write_nccl_log(self, text):
        (self.outputs / "nccl.0.log").write_text(text)

    def stop(self, node, name, **last_word):
        """The node's rank gets no further than this stage. Without facts, it never begins it."""
        names = list(STAGES)
        self.stages[node] = {each: STAGES[each] for each in names[: names.index(name)]}
        self.stages[node] |= {name: last_word} if last_word else {}
        self.state = "failed"

    def checks(self):
        lines = [
            f"[rank {rank}] doctor:"
            + json.dumps({"stage": name, "state": "done", "rank": rank, "node": node} | facts)
            for rank, node in enumerate(self.nodes)
            for name, facts in self.stages[node].items()
        ]
        run = Run(
            id="bcdfghjk",
            name="doctor",
            cluster="lab",
            folder="/scratch/runs/bcdfghjk",
            submitted_at=datetime.now(timezone.utc),
            job_id="77",
            state=self.state,
            history=[Attempt(number=1, nodes=self.nodes)],
        )
        resources = Resources(nodes=len(self.nodes), gpus_per_node=1)
        log = "\n".join([*lines, self.log])
        found = Evidence(run, resources, log, self.with_step, self.gpus, self.outputs.parent)
        return {check.name: check for check in findings.check(found)}

    def names(self, *, known):
        checks = self.checks().values()
        return {check.name for check in checks if not check.ok and check.known == known}


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_a_healthy_site_passes_with_its_figures(job):
    job.gpus["n2"] = [("570.1", "A100")] * 2
    job.stages["n2"]["bandwidth"]["seconds"] = 0.02

    checks = job.checks()

    assert all(check.ok for check in checks.values())
    assert checks["driver"].detail == "n1: 580.65.06 with 1 x A100\nn2: 570.1 with 2 x A100"
    assert checks["bandwidth"].detail.startswith("10.0 GB/s")  # by the slower rank's clock
    assert checks["transport"].detail == "NET/IB"
    assert checks["job"].detail == "Slurm job 77 on n1, n2\n/scratch/runs/bcdfghjk"


def test_the_bus_bandwidth_allows_for_the_number_of_ranks(tmp_path):
    job = Job(tmp_path, ["n1", "n2", "n3", "n4"])
    for stages in job.stages.values():
        stages["rendezvous"]["ranks"] = 4

    assert job.checks()["bandwidth"].detail.startswith("30.0 GB/s")


@pytest.mark.parametrize(
    ("stage", "facts", "failed"),
    [
        ("staged file", {"sha256": "0" * 64}, {"staged file"}),
        ("staged file", {"state": "failed", "error": "OSError"}, {"staged file"}),
        ("devices", {"gpus": []}, {"devices"}),
        ("kernel", {"is_right": False}, {"kernel"}),
        ("kernel", {"on_gpu": False}, {"kernel", "all-reduce"}),
        ("all-reduce", {"is_right": False}, {"all-reduce"}),
    ],
)
def test_one_bad_node_fails_a_check_though_the_job_completes(job, stage, facts, failed):
    job.stages["n2"][stage] |= facts

    assert job.names(known=True) == failed
    assert "n2" in job.checks()[stage].detail


def test_a_file_counts_only_when_it_has_arrived_unchanged(job):
    (job.outputs / "kept.n2.txt").unlink()
    (job.outputs / "output.n1.txt").write_text("")

    checks = job.checks()

    assert checks["kept file"].detail == "n2: it never arrived"
    assert checks["outputs"].detail == "n1: it arrived changed"


@pytest.mark.parametrize(
    ("stage", "unknown"),
    [
        ("rendezvous", {"all-reduce", "bandwidth"}),
        ("all-reduce", {"bandwidth"}),
    ],
)
def test_a_hang_is_the_finding_and_earlier_stages_stand(job, stage, unknown):
    job.stop("n1", stage, state="failed", error="Connection reset by peer")
    job.stop("n2", stage, state="begun", seconds=120)
    job.log = "[rank 1] Timeout (0:02:00)!"

    assert job.names(known=True) == {stage, "GPU job"}
    assert job.names(known=False) == unknown
    assert job.checks()[stage].detail == "n2: it hung, and was ended after 120 s"
    assert "NCCL_SOCKET_IFNAME" in job.checks()[stage].remedy


def test_a_stage_that_one_rank_did_not_finish_is_unknown(job):
    job.stop("n2", "all-reduce", state="begun")
    job.log = '[rank 1] doctor:{"stage": "all-reduce", "state": "done"}'  # a damaged line

    assert job.names(known=False) == {"all-reduce", "bandwidth"}


@pytest.mark.parametrize("state", ["failed", "begun"])  # PyTorch's watchdog aborts the process
def test_an_unfinished_all_reduce_quotes_nccl(job, state):
    job.stop("n2", "all-reduce", state=state)
    job.write_nccl_log("n:1:2 [0] misc/ibvwrap.cc:9 NCCL WARN Call to ibv_reg_mr failed\n")

    assert "ibv_reg_mr failed" in job.checks()["all-reduce"].detail


def test_launchers_that_never_meet_are_a_failed_rendezvous(job):
    for node in job.nodes:
        job.stop(node, "node")
    job.log = "torch.distributed.DistStoreError: Timed out after 121 seconds waiting for clients."

    assert job.names(known=True) == {"rendezvous", "GPU job"}
    assert job.checks()["srun step"].ok and job.checks()["driver"].ok


@pytest.mark.parametrize(
    ("state", "log", "failed"),
    [
        ("failed", "srun: error: Unable to create step for job 77: busy", {"srun step", "GPU job"}),
        ("timeout", "", {"srun step", "GPU job"}),
        ("failed", "ctk: n1: this node has no working NVIDIA driver", {"driver", "GPU job"}),
        ("failed", "", {"GPU job"}),
        ("completed", "", set()),
    ],
)
def test_a_job_that_reports_nothing_passes_nothing(job, state, log, failed):
    for node in job.nodes:
        job.stop(node, "node")
    job.state, job.log, job.gpus, job.with_step = state, log, {}, set()
    job.write_nccl_log("")

    assert job.names(known=True) == failed
    assert {name for name, check in job.checks().items() if check.ok} <= {"job", "GPU job"}


def test_sockets_are_a_warning_only_between_nodes_with_infiniband(job):
    job.write_nccl_log(CONNECTED.format("Socket") + "NCCL INFO Failed to open libibverbs.so[.1]")
    unused = job.checks()["transport"]
    job.stages["n2"]["node"]["infiniband"] = []

    assert (unused.ok, unused.required) == (False, False)
    assert "mlx5_0" in unused.detail and "libibverbs1" in unused.remedy
    assert job.checks()["transport"].ok


@pytest.mark.parametrize(
    ("path", "gpus_work", "verdict"),
    [
        ("/usr/lib/x86_64-linux-gnu/libcuda.so.580.65.06", True, (True, True)),
        ("/usr/local/cuda/compat/libcuda.so.590.1", True, (False, False)),
        ("/usr/local/cuda/compat/libcuda.so.530.1", False, (False, True)),
    ],
)
def test_another_libcuda_fails_only_if_the_gpus_do_not_work(job, path, gpus_work, verdict):
    for stages in job.stages.values():
        stages["libcuda"]["paths"], stages["kernel"]["on_gpu"] = [path], gpus_work

    check = job.checks()["libcuda"]

    assert (check.ok, check.required) == verdict


def test_a_transport_that_nccl_does_not_name_is_no_success(job):
    job.write_nccl_log("")

    check = job.checks()["transport"]

    assert (check.ok, check.known, check.required) == (False, False, True)
