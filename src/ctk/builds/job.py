"""One build on a cluster: in a Slurm job, or on the login node where the profile allows it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ctk.builds import report
from ctk.builds.bundle import Bundle
from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.clusters.host import script
from ctk.common import messages, units
from ctk.common.errors import CtkError, Unreachable
from ctk.common.image import Image
from ctk.images import apptainer, build, build_folder, compressions, digests
from ctk.images.imported import entrypoint, importer
from ctk.images.imported.definition_file import DefinitionFile
from ctk.images.imported.source import OciSource
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry import artefacts
from ctk.images.sif import header
from ctk.images.sources import Source
from ctk.jobs import directives, options, resources
from ctk.jobs.spec import JobSpec, Runtime

_BUILD = script(__file__, "build_image")
_CONTROL = script(__file__, "control_build", login=True)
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
        host, name = self.cluster.host, self.source.name
        # A job outlives a Ctrl-C or a lost link, and is picked up here.
        state = host.call(_CONTROL, "survey", self.folder).strip() or self._start()
        if state == "queued":
            self._watch(f"Building {name} in a job on {host.name}", "follow")
        try:
            with host.stream(_CONTROL, "collect", self.folder) as stream:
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
            self._send(bundle)
        module = cluster.facts.module if cluster.facts else None
        command = [
            *("build.sh", self.folder, cluster.image_path("").parent, module or ""),
            *(profile.node_scratch or "", bundle.context, compression, existing),
            *(*apptainer.CONTAINED_FLAGS, "--", *entrypoint.TRIAL),
        ]
        if profile.build_on_login:
            title = f"Building {self.source.name} on the login node of {cluster.name}"
            self._watch(title, "build_here", *command)
            return "built"
        cluster.host.call(_CONTROL, "submit", self.folder, *self._sbatch_options(), *command)
        return "queued"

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
        """Returns its path there and its compression. Only the cluster can look inside it."""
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

    def _send(self, bundle: Bundle) -> None:
        host = self.cluster.host
        with messages.transfer(f"Sending the build's files to {host.name}", bundle.size) as advance:
            arguments = ("receive", self.folder, _BUILD.text())
            host.call(_CONTROL, *arguments, feed=lambda pipe: bundle.write(pipe, advance))

    def _sbatch_options(self) -> list[str]:
        cluster, profile = self.cluster, self.cluster.profile
        chosen = options.combine(options.RunOptions(), self.source.request.project, cluster.name)
        partition = profile.build_partition or profile.partition
        groups = [
            it for it in resources.node_groups(cluster, partition) if partition or it.is_default
        ]
        times = [units.parse_seconds(profile.max_time)] if profile.max_time else []
        wanted = options.RunOptions(
            cpus=min(_CPUS, max((it.cpus for it in groups), default=_CPUS)),
            mem=f"{min(_MEGABYTES, max((it.megabytes for it in groups), default=_MEGABYTES))}M",
            time=f"{min([_SECONDS, *times, *(it.max_seconds or _SECONDS for it in groups)])}s",
            partition=partition,
            account=chosen.account,
        )
        spec = JobSpec(
            run_id="",
            name=f"ctk-build-{self.folder.name}",
            root=cluster.root,
            uses_slurm=True,
            site=profile,
            runtime=Runtime(),
            resources=resources.resolve(wanted, cluster),
            launcher="plain",
            image=self.folder,
            command=[],
        )
        own = {"--chdir": str(self.folder), "--output": "log.txt", "--export": "ALL"}
        return [directives.as_word(it) for it in (dict(directives.allocation(spec)) | own).items()]

    def _watch(self, title: str, action: str, *arguments: object) -> None:
        with (
            messages.step(title) as show,
            self.cluster.host.stream(_CONTROL, action, self.folder, *arguments) as output,
        ):
            for line in output:
                show(line.decode(errors="replace").rstrip())
