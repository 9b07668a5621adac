"""What must hold between two laptops and one queue, whenever ctk is killed.

A `world` has the laptops and the cluster, with stand-ins or real:

    ctk(laptop, words, fatal_step) -> (exit status, stdout, stderr); laptops are "A" and "B"
    write(name, text)              a file of A's project
    jobs()                         (id, state, folder) of each job that Slurm knows
    run_to_end(job_id)             lets a job run, which writes outputs/result.JOB_ID
    file_there(path)               a path of the cluster, as pytest sees it
    fetched()                      the names of the files that either laptop has fetched
"""

import json
import re
from dataclasses import dataclass, field

from support.killed import AFTER_SBATCH, KILLED

RUN = ("run", "--json", "--sbatch=--hold", "--env-file=.env", "--secret=TOKEN", "job.py")
SCRIPT = "import os; open('/outputs/result.' + os.environ['SLURM_JOB_ID'], 'w').write('1')\n"

# Each is a list of the model's methods, with their arguments.
WORST_SEQUENCES = {
    "edited between the tries": [("run", AFTER_SBATCH), ("edit",), ("run",), ("status", "B")],
    "ended between the tries": [
        *(("run",), ("finish",), ("resume", "A", AFTER_SBATCH), ("finish",)),
        *(("resume", "A"), ("status", "A")),
    ],
    "fetched and collected between the tries": [
        *(("run", AFTER_SBATCH), ("finish",), ("fetch", "A"), ("gc", "A")),
        *(("run",), ("status", "A"), ("cancel", "A")),
    ],
    "cancelled between the tries": [
        ("run", AFTER_SBATCH),
        ("cancel", "B"),
        ("run",),
        ("status", "A"),
    ],
    "resumed elsewhere after a fetch": [
        *(("run",), ("finish",), ("status", "A"), ("fetch", "A"), ("resume", "B")),
        *(("status", "A"), ("finish",), ("gc", "A"), ("fetch", "B"), ("gc", "B")),
    ],
}


@dataclass
class Job:
    id: str
    folder: str
    rate: str  # $LR, in its script when it was queued
    state: str = "pending"

    @property
    def run_id(self):
        return self.folder.rpartition("/")[2]


@dataclass
class Request:
    """A command that was killed and has not been answered since, with the jobs that it queued."""

    jobs: list = field(default_factory=list)
    is_overtaken: bool = False  # the user has since cancelled, resumed or removed its run


class Model:
    def __init__(self, world):
        self.world, self.jobs, self.requests, self.edits = world, [], {}, 0
        self.edit()

    def play(self, sequence):
        for name, *arguments in sequence:
            getattr(self, name)(*arguments)
            self.check_results()

    def edit(self):
        self.edits += 1
        self.world.write(".env", f"LR=0.{self.edits}\n")
        self.world.write("job.py", f"{SCRIPT}# edit {self.edits}\n")

    def run(self, fatal_step=0):
        """Like the other commands, this returns whether it was killed."""
        request = self.requests.setdefault(("A", RUN), Request())
        answer = self._submit("A", RUN, fatal_step)
        if answer and not request.is_overtaken:
            assert [job.id for job in request.jobs] == [answer["job_id"]]
        return not answer

    def resume(self, laptop, fatal_step=0):
        job = self._latest()
        return job and not self._submit(laptop, ("resume", "--json", job.run_id), fatal_step)

    def finish(self):
        for job in self.jobs:
            if job.state == "pending":
                self.world.run_to_end(job.id)
                job.state = "completed"

    def cancel(self, laptop, fatal_step=0):
        if not (job := self._latest()):
            return False
        was_killed = self._other(laptop, ("cancel", job.run_id), fatal_step)
        assert was_killed or job.state != "pending"
        return was_killed

    def fetch(self, laptop, fatal_step=0):
        job = self._latest()
        return job and self._other(laptop, ("fetch", job.run_id), fatal_step)

    def gc(self, laptop, fatal_step=0):
        return self._other(laptop, ("gc", "--cluster", self.world.cluster, "--yes"), fatal_step)

    def status(self, laptop, fatal_step=0):
        status, output, errors = self.world.ctk(laptop, ("status", "--all", "--json"), fatal_step)
        if status == KILLED:
            return True
        assert status == 0, errors
        shown = {run["id"]: run for run in json.loads(output)}
        for job in {job.folder: job for job in self.jobs if self._has_folder(job)}.values():
            run = shown[job.run_id]
            resuming = (laptop, ("resume", "--json", job.run_id)) in self.requests
            if resuming and (run["job_id"], run["state"]) == (None, "unknown"):
                continue  # that laptop cannot know whether its request is still on the way
            assert (run["job_id"], run["state"]) == (job.id, job.state), run
            described = json.loads(self.world.ctk(laptop, ("show", "--json", job.run_id), 0)[1])
            assert described["env"] == {"LR": job.rate}
            has_secrets = self.world.file_there(f"{job.folder}/secrets").exists()
            assert has_secrets == (job.state == "pending")
        return False

    def check_results(self):
        """Each result is on the cluster or on a laptop, and each waiting job has its files."""
        for job in self.jobs:
            folder, name = self.world.file_there(job.folder), f"result.{job.id}"
            if job.state == "completed":
                assert (folder / "outputs" / name).exists() or name in self.world.fetched()
            elif job.state == "pending":
                needs = (folder / "needs").read_text().splitlines()
                assert all(self.world.file_there(path).exists() for path in needs)

    def _submit(self, laptop, words, fatal_step):
        request = self.requests.setdefault((laptop, words), Request())
        status, output, errors = self.world.ctk(laptop, words, fatal_step)
        request.jobs += self._look_at_queue(request)
        assert len(request.jobs) <= 1, "one request became two jobs"
        if status == KILLED:
            return None
        del self.requests[laptop, words]
        if not output:
            assert "is still pending" in errors and not request.jobs, errors
            return {"job_id": None}
        answer = json.loads(output)
        in_folder = [job for job in self.jobs if job.folder == answer["folder"]]
        assert answer["job_id"] == in_folder[-1].id
        return answer

    def _other(self, laptop, words, fatal_step):
        status, _, errors = self.world.ctk(laptop, words, fatal_step)
        assert status in (0, KILLED), errors
        assert not self._look_at_queue()
        return status == KILLED

    def _look_at_queue(self, acting=None):
        """Return the jobs that are new, and note what has become of the others."""
        known, new = {job.id: job for job in self.jobs}, []
        for job_id, state, folder in self.world.jobs():
            if job_id not in known:
                assert all(job.state != "pending" for job in self.jobs if job.folder == folder)
                script = self.world.file_there(f"{folder}/job.sh").read_text()
                new.append(Job(job_id, folder, re.search(r"LR=([\d.]+)", script)[1]))
            elif state == "CANCELLED":
                known[job_id].state = "cancelled"
        for request in self.requests.values():
            for job in request.jobs:
                was_resumed = request is not acting and job.folder in (each.folder for each in new)
                if was_resumed or job.state == "cancelled" or not self._has_folder(job):
                    request.jobs, request.is_overtaken = [], True
        self.jobs += new
        return new

    def _has_folder(self, job):
        return self.world.file_there(job.folder).exists()

    def _latest(self):
        return next(filter(self._has_folder, reversed(self.jobs)), None)
