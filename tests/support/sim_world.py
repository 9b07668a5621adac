"""A world for queue_model.py with stand-ins for Slurm and Apptainer. Each command is a fork."""

import os
import shutil
import sys
import traceback
import warnings
from pathlib import Path
from types import SimpleNamespace

import ctk
from ctk.cli.app import make_app
from ctk.runs import launch, repeat
from support import killed


class SimWorld:
    cluster = "sim"

    def __init__(self, sim, folder):
        """Start from an empty queue, and two laptops that have added the cluster."""
        self._sim, self._folder = sim, folder
        make_app()  # this and the next line import, once, what each fork would
        [getattr(ctk, name) for name in ctk.__all__]
        for path in (folder, sim.root / "runs", sim.root / "code"):
            shutil.rmtree(path, ignore_errors=True)
        for name in ("queue", "submitted", "fault"):
            (sim.folder / name).write_text("")
        for laptop in "AB":
            shutil.copytree(os.environ["CTK_HOME"], folder / laptop / "ctk", symlinks=True)
            (folder / laptop / "project").mkdir()

    def write(self, name, text):
        (self._folder / "A/project" / name).write_text(text)

    def ctk(self, laptop, words, fatal_step):
        streams = [self._folder / "stdout", self._folder / "stderr"]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about pytest's own threads
            child = os.fork()
        if not child:
            os._exit(self._in_child(laptop, words, fatal_step, streams))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        return status, *(path.read_text() for path in streams)

    def _in_child(self, laptop, words, fatal_step, streams):
        sys.stdout, sys.stderr = (path.open("w", buffering=1) for path in streams)
        try:
            os.chdir(self._folder / laptop / "project")
            os.environ.update(CTK_HOME=str(self._folder / laptop / "ctk"), TOKEN="secret")
            launch.obtain_image = lambda _: self._sim.image
            launch.runtime_on = repeat.runtime_on = lambda _: self._sim.runtime
            killed.run(fatal_step, words)
        except SystemExit as ending:
            return ending.code or 0
        except BaseException:
            traceback.print_exc()
        return 99

    def jobs(self):
        lines = (self._sim.folder / "queue").read_text().splitlines()
        return [(job, state, folder) for job, state, _, _, folder in (x.split("|") for x in lines)]

    def run_to_end(self, job_id):
        """Slurm then forgets the job, which is the harder case."""
        queue = self._sim.folder / "queue"
        others = [x for x in queue.read_text().splitlines(True) if not x.startswith(f"{job_id}|")]
        (folder,) = (folder for job, _, folder in self.jobs() if job == job_id)
        run = SimpleNamespace(job_id=job_id, folder=folder)
        self._sim.run_job(run, f"echo 1 >{folder}/outputs/result.{job_id}")
        queue.write_text("".join(others))

    def file_there(self, path):
        return Path(path)

    def fetched(self):
        return {path.name for path in self._folder.glob("*/project/ctk-results/*/outputs/*")}
