"""One build on a cluster: the login node downloads, and a Slurm job does the rest."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ctk.builds import allocations, builder_tool, cluster_tools, recipe_bundle, runtime
from ctk.builds.bundle import Bundle
from ctk.builds.order import BuildFolder, Outcome
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.clusters.probe import Facts
from ctk.common import messages, process, shell
from ctk.common.errors import CtkError
from ctk.images import build_folder, digests
from ctk.images.imported import importer
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry import artefacts
from ctk.images.sif import header
from ctk.images.sources import Source
from ctk.jobs import directives
from ctk.jobs.options import RunOptions

_BUILD = script(__file__, "build_image")
_CONTROL = script(__file__, "control_build")
_WITHOUT_INTERNET = (
    "Use a Dockerfile with Docker here, or build in CI (`ctk init --github`). If the site allows "
    "whole builds on its login node, set build_on_login = true in the profile."
)


@dataclass(frozen=True)
class BuildJob:
    source: Source
    plan: BuildPlan | None  # of a recipe
    cluster: Cluster
    key: str
    run_options: RunOptions

    @cached_property
    def folder(self) -> BuildFolder:
        # A job that an earlier release queued has another folder, and reports in another way.
        key = digests.of_data(self.key, self.source.request.update, BuildFolder.OUTCOME)
        return BuildFolder.of(self.cluster.root, key)

    def run(self) -> Outcome:
        # A job outlives a Ctrl-C or a lost link, and is picked up here.
        state = self._control("survey").strip() or self._start()
        if state == "queued":
            self._watch(f"Building {self.source.name} in a job on {self.cluster.name}", "follow")
        reply = read_reply(self._control("collect"))
        for warning in dict.fromkeys(reply.get("warning:", [])):
            messages.warn(warning)
        outcome = _outcome_in(reply)
        if not outcome.image:
            raise self._failure(outcome)
        return outcome

    def _start(self) -> str:
        cluster, name = self.cluster, self.source.name
        builder = builder_tool.for_cluster(self._facts)
        job_script = self._job_script(builder)
        with build_folder.private() as scratch:
            bundle = self._bundle(scratch)
            if self._uses_own_runtime:
                runtime.install(cluster)
            cluster_tools.ensure(cluster, builder)
            self._send(bundle, job_script, builder)
        if cluster.profile.build_on_login:
            self._watch(f"Building {name} on the login node of {cluster.name}", "here", "build")
            return "ended"
        if self.plan and not cluster.profile.internet and not self._download():
            return "ended"
        self._check_accepted(read_reply(self._control("submit")))
        return "queued"

    def _download(self) -> bool:
        """Have the login node get the recipe's packages. Say whether the job should follow."""
        title = f"Downloading packages on the login node of {self.cluster.name}"
        self._watch(title, "here", "download")
        outcome = _outcome_in(read_reply(self._control("report")))
        if outcome.cannot_start and self.cluster.profile.internet is None:
            messages.say("No container starts on the login node, so the job has to download.")
            return True
        return not outcome.cause

    @property
    def _facts(self) -> Facts:
        assert self.cluster.facts
        return self.cluster.facts

    @property
    def _uses_own_runtime(self) -> bool:
        """A recipe's layers need options that Singularity does not have."""
        wants_it = self.plan and not self._facts.runtime.startswith("apptainer")
        return bool(self._facts.runtime_lack or (wants_it and self.cluster.profile.install_runtime))

    @property
    def _builder_home(self) -> Path:
        return Path(self.cluster.root, "builder")

    def _job_script(self, builder: cluster_tools.Tool) -> str:
        """Write the script for the first request that Slurm takes, before anything is sent."""
        facts, profile = self._facts, self.cluster.profile
        arguments = [  # build_image.sh names them
            *(self.folder.path, self.cluster.image_path("").parent, builder.folder),
            facts.own_runtime if self._uses_own_runtime else facts.runtime_source,
            *(self._builder_home, profile.node_scratch or ""),
        ]
        command = f'exec bash build.sh "${{1:-build}}" {shell.join(arguments)}\n'
        if profile.build_on_login:
            return command
        common = {
            "--chdir": str(self.folder.path),
            "--output": "log.txt",
            "--open-mode": "append",  # after the login node's part
            "--export": "ALL",  # the build needs the proxy that the profile's setup may name
        }
        name = f"ctk-build-{self.folder.path.name}"
        scripts = [
            "\n".join(["#!/bin/bash", *directives.header({**options, **common}), command])
            for options in allocations.candidates(name, self.cluster, self.run_options)
        ]
        reply = read_reply(self._control("choose", *scripts))
        self._check_accepted(reply)
        chosen = scripts[int(reply["chosen"][0])]
        if re.search(r"(?m)^#SBATCH --(gres=gpu|gpus)", chosen):
            messages.say(
                f"{self.cluster.name} takes this job only with a GPU, so the build gets one."
            )
        return chosen

    def _check_accepted(self, reply: dict[str, list[str]]) -> None:
        if "rejected" in reply:
            said = process.last_lines("\n".join(dict.fromkeys(reply["rejected"])))
            raise CtkError(
                f"Slurm on {self.cluster.name} refuses the build's job:\n{said}",
                f"If it wants an account, save one: ctk cluster add {self.cluster.name} --account "
                "NAME. For a partition, set build_partition in the profile.",
            )

    def _bundle(self, scratch: Path) -> Bundle:
        source, profile = self.source, self.cluster.profile
        is_cut_off = profile.internet is False and not profile.build_on_login
        no_internet = f"{self.cluster.name}'s compute nodes have no internet"
        if self.plan:
            if is_cut_off and self.plan.steps_seem_to_download:
                messages.warn(f"a `run` step seems to download, and {no_internet}.")
            for note in self.plan.requirements.notes:
                messages.say(note)
            return recipe_bundle.make(self.plan, source.name, self.folder, self._builder_home)
        if source.kind == "sif" or (source.request.source or "").startswith("oras://"):
            return Bundle.of_sif(source, self._ship_sif(scratch))
        origin = importer.open_source(source.kind, source.request)
        if isinstance(origin, OciSource):
            return Bundle.of_oci_image(source, origin, scratch)
        assert isinstance(origin, DefinitionFile)
        if is_cut_off and any(stage.downloads_base for stage in origin.stages):
            raise CtkError(f"this build downloads, and {no_internet}.", _WITHOUT_INTERNET)
        return Bundle.of_definition(source, origin, self.folder)

    def _ship_sif(self, scratch: Path) -> str:
        """Return its path there. Only the cluster can look inside it."""
        named, uri = self.source.request.source or "", None
        if self.source.kind == "sif":
            path, digest = Path(named), digests.of_large_file(Path(named))
        else:
            published = artefacts.look_up(named)
            path, digest = artefacts.download(published, scratch), published.digest
            uri = published.uri
        header.read(path)  # refuses any other file before it is sent
        return shipping.ship(self.cluster, path, digest, uri=uri).remote_path

    def _send(self, bundle: Bundle, job_script: str, builder: cluster_tools.Tool) -> None:
        needs = f"{builder.folder}\n{self._facts.own_runtime}\n{self._builder_home}\n"
        texts = {"build.sh": _BUILD.text(), "job.sh": job_script, "needs": needs}
        bundle.files |= {name: text.encode() for name, text in texts.items()}
        title = f"Sending the build's files to {self.cluster.name}"
        with messages.transfer(title, bundle.size) as advance:
            self.cluster.scheduler.call(
                _CONTROL, "receive", self.folder.path, feed=lambda pipe: bundle.write(pipe, advance)
            )

    def _failure(self, outcome: Outcome) -> CtkError:
        where, profile = self.cluster.name, self.cluster.profile
        advice = outcome.next_step or f"The whole log is in {self.folder.path}/log.txt."
        step_downloads = (
            self.plan and self.plan.steps_seem_to_download and outcome.cause.startswith("step")
        )
        if outcome.cannot_start and outcome.is_from_job:
            advice = f"A build needs user namespaces. {runtime.ASK_THE_HELP_DESK}"
            runtime.note_refusal(self.cluster)
        elif outcome.cannot_start:
            advice = (
                "The login node needs user namespaces for its part. Ask the help desk for them, or "
                "use a Dockerfile with Docker here, or build in CI (`ctk init --github`)."
            )
        elif step_downloads and not (profile.internet or profile.build_on_login):
            advice = f"`run` steps are in a job, which may have no internet. {_WITHOUT_INTERNET}"
        return CtkError(f"building {self.source.name} failed on {where}:\n{outcome.cause}", advice)

    def _control(self, action: str, *arguments: str) -> str:
        return self.cluster.scheduler.call(_CONTROL, action, self.folder.path, *arguments)

    def _watch(self, title: str, action: str, *arguments: str) -> None:
        with (
            messages.step(title) as show,
            self.cluster.scheduler.stream(_CONTROL, action, self.folder.path, *arguments) as output,
        ):
            for line in filter(bytes.strip, output):
                show(line.decode(errors="replace").rstrip())


def _outcome_in(reply: dict[str, list[str]]) -> Outcome:
    """A builder that was killed, or never started, has left only a log."""
    if "outcome" in reply:
        return Outcome.model_validate_json(reply["outcome"][0])
    return Outcome(cause="\n".join(reply.get("log", ["The job ended before it started."])))
