"""Places an experiment on a cluster. This asks the cluster nothing and changes nothing."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import PurePosixPath

from ctk.clusters.cluster import Cluster
from ctk.common import messages
from ctk.common.errors import UsageError
from ctk.images import apptainer, trial
from ctk.jobs import datasets, directives, environment, launchers, limits, resources, sweeps
from ctk.jobs.options import RunOptions
from ctk.jobs.spec import JobSpec, Runtime, StopPolicy
from ctk.runs import records
from ctk.runs.experiment import Experiment


@dataclass
class Plan:
    experiment: Experiment
    cluster: Cluster
    options: RunOptions
    spec: JobSpec

    @classmethod
    def make(cls, experiment: Experiment, cluster: Cluster) -> Plan:
        options = experiment.options(cluster.name)
        allocation = resources.resolve(options, cluster)
        launcher = launchers.choose(options, allocation, experiment.command, experiment.signs)
        if not options.force and not cluster.is_local:
            limits.check(allocation, cluster, highest_task=max(experiment.tasks, default=None))
        if options.mem and cluster.profile.mem_option == "none":
            messages.warn(f"{cluster.name} gives memory with the GPUs, so --mem is left out.")
        environment.check_names([*options.env, *experiment.file_env, *options.secret])
        env = experiment.file_env | options.env
        environment.check_is_text([*experiment.command, *env.values()])

        spec = JobSpec(
            run_id=records.new_id(),
            name=options.name or experiment.name,
            root=cluster.root,
            uses_slurm=not cluster.is_local,
            site=cluster.profile,
            runtime=Runtime(module=(cluster.facts or cluster.profile).module),
            resources=allocation,
            launcher=launcher,
            image=cluster.image_path("DIGEST"),
            command=experiment.command,
            task_commands={
                number: sweeps.apply(experiment.command, parameters)
                for number, parameters in experiment.tasks.items()
            },
            workdir=experiment.workdir,
            env={name: value for name, value in env.items() if name not in options.secret},
            secrets=options.secret,
            datasets=datasets.resolve(options, experiment.project, cluster),
            binds=[datasets.parse_bind(text, cluster) for text in options.bind],
            keep=[_scratch_glob(pattern) for pattern in options.keep],
            stop=StopPolicy.of(options, allocation.seconds),
            max_parallel=options.max_parallel,
            mail=options.mail,
            sbatch=options.sbatch,
        )
        directives.header(spec)  # raises now what rendering would raise after the build
        return cls(experiment, cluster, options, spec)

    def for_run(self, run_id: str) -> Plan:
        return dataclasses.replace(self, spec=dataclasses.replace(self.spec, run_id=run_id))

    def completed_spec(self) -> JobSpec:
        """The spec with the code and the image, which exist only once all else is in order."""
        spec = dataclasses.replace(self.spec, code_layers=self.experiment.code_layers)
        image, facts = self.experiment.image, self.cluster.facts
        if image is None:
            return spec
        if self.cluster.is_local:
            program = apptainer.ensure()
            path = PurePosixPath(image.path)
            folder, flags = str(program.executable.parent), tuple(program.exec_flags)
            runtime = Runtime(None, folder, flags, unpacks_images=trial.here().mounts_hang)
        else:
            path = self.cluster.image_path(image.digest)
            runtime = Runtime(
                spec.runtime.module, unpacks_images=bool(facts and facts.unpacks_images)
            )
        return dataclasses.replace(spec, image=path, wrapper=image.wrapper, runtime=runtime)


def _scratch_glob(pattern: str) -> str:
    for prefix in ("$SLURM_TMPDIR/", "${SLURM_TMPDIR}/", "$TMPDIR/", "/tmp/"):
        pattern = pattern.removeprefix(prefix)
    if not pattern or pattern.startswith("/") or ".." in pattern.split("/"):
        raise UsageError(
            f"--keep '{pattern}' is not inside the node's scratch folder.",
            "Give a pattern relative to $SLURM_TMPDIR, such as 'checkpoints/*.pt'.",
        )
    return pattern
