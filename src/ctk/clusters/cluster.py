"""A place to run: its profile, its host, its scheduler and what is known about it."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ctk.clusters import probe
from ctk.clusters import profile as profiles
from ctk.clusters.host import Host
from ctk.clusters.profile import LOCAL, Profile
from ctk.clusters.schedulers.base import Scheduler
from ctk.clusters.schedulers.local import LocalScheduler
from ctk.clusters.schedulers.slurm import SlurmScheduler
from ctk.clusters.ssh import SshHost
from ctk.common import messages, paths, stored
from ctk.common.project import Project


class Cluster:
    def __init__(self, name: str) -> None:
        self.name = name
        self.scheduler: Scheduler
        if name == LOCAL:
            self.profile = Profile()
            self.scheduler = LocalScheduler(Host(name, uses_login_shell=False))
        else:
            self.profile = profile = profiles.load(name)
            host = SshHost(name, profile) if profile.host else Host(name, setup=profile.setup)
            self.scheduler = SlurmScheduler(host)
        self.state_dir = paths.state_dir() / "clusters" / name
        self.facts = self._stored_facts()

    @classmethod
    def choose(cls, name: str | None, project: Project) -> Cluster:
        name = name or os.environ.get("CTK_CLUSTER") or project.config.run.get("cluster")
        return cls(str(name or profiles.default_name() or LOCAL))

    @property
    def host(self) -> Host:
        return self.scheduler.host

    @property
    def is_local(self) -> bool:
        """Whether jobs run on this machine without Slurm, straight from the image store."""
        return self.scheduler.is_local

    @property
    def root(self) -> PurePosixPath:
        """ctk's folder there. Until the cluster has been probed, this is a guess."""
        if self.is_local:
            return PurePosixPath(self.state_dir)
        return PurePosixPath(self.facts.root if self.facts else self.profile.root or "~/.ctk")

    def image_path(self, digest: str) -> PurePosixPath:
        return self.root / "images" / f"{digest.removeprefix('sha256:')}.sif"

    def ensure_probed(self, *, again: bool = False) -> None:
        """Probe the cluster, unless what is known is recent and fits the profile."""
        if self.is_local:
            return
        if again or not self.facts or not self.facts.is_current(self.profile):
            self.host.connect()
            with messages.step(f"Looking at {self.name}"):
                facts = probe.probe(self.host, self.profile)
            if self.facts:
                facts.drivers = self.facts.drivers
                facts.unpacks_images = self.facts.unpacks_images  # until it is tried again
            self.facts = facts
            if facts.runtime_lack:
                messages.say(
                    f"{self.name} has {facts.runtime_lack}. So ctk uses an Apptainer of its own, "
                    f"which it keeps in {facts.own_runtime}."
                )
            self.save_facts()
        if not self.host.is_remote and not shutil.which("apptainer"):
            # On a login node, builds use the site's Apptainer, as after `module load`.
            os.environ["PATH"] += f":{Path(self.facts.runtime_path).parent}"

    def save_facts(self) -> None:
        if self.facts:
            with stored.unless_disk_is_full():
                stored.save(self._facts_path, self.facts)

    def was_uploaded(self, path: PurePosixPath) -> bool:
        """Whether ctk once put this file there. A submission checks that it is still there."""
        return self._receipt(path).exists()

    def note_upload(self, path: PurePosixPath, *, present: bool) -> None:
        if present:
            self._receipt(path).parent.mkdir(parents=True, exist_ok=True)
            self._receipt(path).touch()
        else:
            self._receipt(path).unlink(missing_ok=True)

    def _receipt(self, path: PurePosixPath) -> Path:
        return self.state_dir / "sent" / path.name

    @property
    def _facts_path(self) -> Path:
        return self.state_dir / "facts.json"

    def _stored_facts(self) -> probe.Facts | None:
        with suppress(FileNotFoundError, stored.Unreadable):  # the next probe finds them again
            return stored.load(probe.Facts, self._facts_path)
        return None
