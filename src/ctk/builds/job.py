"""One build on a cluster: in a Slurm job, or on the login node where the profile allows it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.builds import report
from ctk.builds.bundle import Bundle
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import read_reply, script
from ctk.common import messages, process, shell, units
from ctk.common.errors import CtkError, Unreachable
from ctk.common.image import Image
from ctk.images import apptainer, build, build_folder, compressions, digests
from ctk.images.imported import entrypoint, importer
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry import artefacts
from ctk.images.sif import header, squashtools
from ctk.images.sources import Source
from ctk.jobs import combining, directives
from ctk.jobs.options import RunOptions
from ctk.jobs.resources import Resources, node_groups

_BUILD = script(__file__, "build_image")
_CONTROL = script(__file__, "control_build")
_CPUS, _MEGABYTES, _SECONDS = 4, 16_384, 2 * 3600  # where the partition allows that much


@dataclass(frozen=True)
class BuildJob:
    source: Source
    cluster: Cluster
    key: str

    @property
    def folder(self) -> PurePosixPath:
        return self.cluster.root / "builds" / self.key[:16]

    def run(self) -> Image:
        scheduler, name = self.cluster.scheduler, self.source.name
        # A job outlives a Ctrl-C or a lost link, and is picked up here.
        state = scheduler.call(_CONTROL, "survey", self.folder).strip() or self._start()
        if state == "queued":
            self._watch(f"Building {name} in a job on {self.cluster.name}", "follow")
        try:
            with scheduler.stream(_CONTROL, "collect", self.folder) as stream:
                facts = report.read(stream)
        except Unreachable:
            raise
        except CtkError as error:
            advice = error.next_step or f"The whole log is in {self.folder}/log.txt."
            raise CtkError(f"building {name} failed {error.cause}", advice) from None
        image = Image(**facts, name=name, path=Path(self.cluster.image_path(facts["digest"])))
        if self.source.recipe:
            image.recipe = BuildPlan.make(self.source.recipe, self.source.request).redacted_recipe
        return image

    def _start(self) -> str:
        cluster, profile, request = self.cluster, self.cluster.profile, self.source.request
        compression, existing = compressions.choose(request.compression, request.target), ""
        with build_folder.private() as scratch:
            if self.source.kind == "sif" or (request.source or "").startswith("oras://"):
                there, its_compression = self._ship_sif(scratch)
                bundle = Bundle(f"Bootstrap: localimage\nFrom: {there}\n")
                readable = compressions.readable(request.target)
                if its_compression in (
                    readable if request.compression == "auto" else [compression]
                ):
                    compression, existing = its_compression, there
            else:
                bundle = self._bundle(scratch)
            self._send(bundle, self._job_script(bundle, compression, existing))
        if profile.build_on_login:
            title = f"Building {self.source.name} on the login node of {cluster.name}"
            self._watch(title, "build_here")
            return "built"
        reply = read_reply(cluster.scheduler.call(_CONTROL, "submit", self.folder))
        if "rejected" in reply:
            said = process.last_lines("\n".join(reply["rejected"]))
            raise CtkError(f"Slurm on {cluster.name} refuses the build's job:\n{said}")
        return "queued"

    def _job_script(self, bundle: Bundle, compression: str, existing: str) -> str:
        cluster, profile = self.cluster, self.cluster.profile
        options = {
            **directives.allocation(f"ctk-build-{self.folder.name}", self._resources(), profile),
            "--chdir": str(self.folder),
            "--output": "log.txt",
            "--export": "ALL",  # the build needs the proxy that the profile's setup may name
        }
        module = cluster.facts.module if cluster.facts else None
        arguments = [  # build_image.sh names them
            *(self.folder, cluster.image_path("").parent, module or ""),
            *(profile.node_scratch or "", bundle.context, compression, existing),
            "" if existing else " ".join(squashtools.compression_options(compression)),
            *(*apptainer.CONTAINED_FLAGS, "--", *entrypoint.TRIAL),
        ]
        command = f"exec bash build.sh {shell.join(arguments)}"
        return "\n".join(["#!/bin/bash", *directives.header(options), command, ""])

    def _bundle(self, scratch: Path) -> Bundle:
        request, profile, recipe = self.source.request, self.cluster.profile, self.source.recipe
        if recipe:
            text = build.definition(request)
            origin: object = DefinitionFile(request, request.project.root / "recipe.def", text)
        else:
            origin = importer.open_source(self.source.kind, request)
        if isinstance(origin, OciSource):
            return Bundle.of_oci_image(origin, scratch)
        assert isinstance(origin, DefinitionFile)
        is_cut_off = profile.internet is False and not profile.build_on_login
        if is_cut_off and (recipe or any(stage.downloads_base for stage in origin.stages)):
            raise CtkError(
                f"this build downloads, and {self.cluster.name}'s compute nodes have no internet.",
                "Use a Dockerfile with Docker here, or build in CI (`ctk init --github`). If the "
                "site allows builds on its login node, set build_on_login = true in the profile.",
            )
        if not recipe:
            origin.warn_about_surprises()
        return Bundle.of_definition(origin)

    def _ship_sif(self, scratch: Path) -> tuple[str, str]:
        """Return its path there and its compression. Only the cluster can look inside it."""
        named, uri = self.source.request.source or "", None
        if self.source.kind == "sif":
            path, digest = Path(named), digests.of_large_file(Path(named))
        else:
            published = artefacts.look_up(named)
            path, digest, uri = (
                artefacts.download(published, scratch),
                published.digest,
                published.uri,
            )
        compression = header.read(path).compression
        return shipping.ship(self.cluster, path, digest, uri=uri).remote_path, compression

    def _send(self, bundle: Bundle, job_script: str) -> None:
        title = f"Sending the build's files to {self.cluster.name}"
        with messages.transfer(title, bundle.size) as advance:
            self.cluster.scheduler.call(
                _CONTROL,
                *("receive", self.folder, _BUILD.text(), job_script),
                feed=lambda pipe: bundle.write(pipe, advance),
            )

    def _resources(self) -> Resources:
        cluster, profile = self.cluster, self.cluster.profile
        partition = profile.build_partition or profile.partition
        groups = [
            group for group in node_groups(cluster, partition) if partition or group.is_default
        ]
        limits = [group.max_seconds for group in groups if group.max_seconds]
        if profile.max_time:
            limits.append(units.parse_seconds(profile.max_time))
        megabytes = min(_MEGABYTES, max((group.megabytes for group in groups), default=_MEGABYTES))
        options = combining.combine(RunOptions(), self.source.request.project, cluster.name)
        return Resources(
            cpus_per_node=min(_CPUS, max((group.cpus for group in groups), default=_CPUS)),
            megabytes_per_node=None if profile.mem_option == "none" else megabytes,
            seconds=math.ceil(min([_SECONDS, *limits]) / 60) * 60,
            account=options.account or profile.account,
            partition=partition,
            qos=profile.qos,
        )

    def _watch(self, title: str, action: str) -> None:
        with (
            messages.step(title) as show,
            self.cluster.scheduler.stream(_CONTROL, action, self.folder) as output,
        ):
            for line in output:
                show(line.decode(errors="replace").rstrip())
