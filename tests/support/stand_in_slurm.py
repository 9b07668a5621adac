"""For unit tests: ctk's real scripts on this machine, with stand-ins for Slurm and Apptainer."""

import hashlib
import os
import subprocess
import time
from pathlib import Path

import pytest

from ctk.clusters import profile
from ctk.clusters.cluster import Cluster
from ctk.clusters.probe import Facts
from ctk.common.image import Image
from ctk.jobs.placement import place
from ctk.jobs.spec import JobSpec, Runtime
from ctk.runs.launch import read_request
from ctk.runs.submitting import origins, smoke
from ctk.runs.submitting.submit import submit

PROGRAMS = Path(__file__).with_name("stand_ins") / "slurm"


class StandInSlurm:
    """The default cluster, `sim`. Its jobs wait until a test runs them."""

    def __init__(self, folder, root_name):
        self.folder, self.root = folder, folder / root_name
        self.root.mkdir(parents=True)
        (folder / "queue").touch()
        (folder / "image.sif").write_bytes(b"an image")
        digest = "sha256:" + hashlib.sha256(b"an image").hexdigest()
        self.image = Image(name="image", digest=digest, path=folder / "image.sif", size=8)
        self.runtime = Runtime(folder=str(PROGRAMS))
        self.add_setup("true")

    def add_setup(self, code, *, name="sim"):
        """Save the profile with this set-up code, as if the cluster had been probed with it."""
        setup = f"PATH={PROGRAMS}:$PATH; {code}"
        profile.save(name, {"setup": setup, "default": True})
        cluster = Cluster(name)
        cluster.facts = Facts(
            probed_at=time.time(),
            probed_with=[None, None, None, setup, None],
            root=str(self.root),
            home=str(self.folder),
            arch=self.image.arch,
            glibc=None,
            slurm="stand-in",
            runtime="stand-in",
            runtime_path=str(PROGRAMS / "apptainer"),
            module=None,
            max_array_size=None,
            node_groups=[],
        )
        cluster.save_facts()

    def spec(self, *command, from_run=None, **options):
        experiment, cluster = read_request(command or ["true"], options)
        placement = place(origins.with_origin(experiment, from_run, cluster), cluster)
        return JobSpec(placement, self.image, self.runtime)

    def submit(self, *command, **options):
        spec = self.spec(*command, **options)
        return submit(spec, after=lambda: smoke.run_to_wait_for(spec))

    def set_fault(self, name):
        (self.folder / "fault").write_text(name)

    @property
    def submitted(self):
        """The arguments of each sbatch that queued a job."""
        path = self.folder / "submitted"
        return path.read_text().splitlines() if path.exists() else []

    def set_queue(self, run, state=None, reason="None"):
        """Make this the only job that Slurm knows. With no state, Slurm has forgotten all."""
        line = f"{run.job_id}|{state}|{reason}|N/A|{run.folder}\n" if state else ""
        (self.folder / "queue").write_text(line)

    def run_job(self, run, work="true", *, task=None):
        """Run job.sh as Slurm would, with `work` in the container's place, and forget the job."""
        env = os.environ | {"SLURM_JOB_ID": run.job_id, "STAND_IN_WORK": work}
        if task is not None:
            env |= {"SLURM_ARRAY_JOB_ID": run.job_id, "SLURM_ARRAY_TASK_ID": str(task)}
        log = Path(run.folder, "" if task is None else f"tasks/{task}", "log.txt")
        with log.open("a") as file:
            script = ["bash", f"{run.folder}/job.sh"]
            subprocess.run(script, env=env, stdout=file, stderr=file, check=False)
        self.set_queue(run)

    def finished(self, *command, work="true", **options):
        """Submit a job that is no array, and run it."""
        run = self.submit(*command, **options)
        self.run_job(run, work.replace("/outputs", f"{run.folder}/outputs"))
        return run

    def container(self):
        """The arguments that Apptainer last got, and the variables for its container."""
        arguments, variables = (
            os.fsdecode((self.folder / name).read_bytes()).split("\0")[:-1]
            for name in ("arguments", "variables")
        )
        prefix = "APPTAINERENV_"
        passed = (pair.removeprefix(prefix) for pair in variables if pair.startswith(prefix))
        return arguments, dict(pair.split("=", 1) for pair in passed)


@pytest.fixture
def sim(project, tmp_path, monkeypatch, request):
    """An indirect parameter names ctk's folder on the cluster."""
    folder = tmp_path / "sim"
    for name, value in {"STAND_IN": folder, "HOME": folder, "TMPDIR": folder}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", os.environ["PATH"])  # ctk adds the cluster's Apptainer to it
    return StandInSlurm(folder, getattr(request, "param", "root"))
