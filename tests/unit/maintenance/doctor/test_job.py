"""What the doctor's job asks for and sends, and what it does when Slurm will not have it."""

import tarfile
from pathlib import Path

import pytest
from support.offline import directives
from support.stand_in_slurm import PROGRAMS

import ctk
from ctk.clusters.cluster import Cluster
from ctk.clusters.slurm import NodeGroup
from ctk.common.errors import CtkError
from ctk.common.project import Project
from ctk.maintenance.doctor import experiment, gpu_job, sizes
from ctk.maintenance.doctor import image as images


@pytest.mark.parametrize(
    ("site", "settings", "expected", "why"),
    [
        ("narval", "", [(2, "2"), (1, "2"), (1, "1")], None),
        ("narval", 'gpus = "a100:64"', [(2, "a100:2"), (1, "a100:2"), (1, "a100:1")], None),
        ("trillium", "", [(2, "8"), (1, "4"), (1, "1")], None),
        ("tamia", 'gpus = "h200:8"', [(2, "h200:16"), (1, "h200:8")], None),
        ("narval", 'gpus = "a100_1g.5gb:1"', [(1, "a100_1g.5gb:1")], "MIG"),
        ("narval", 'sbatch = "--gres=shard:1"', [(2, "2"), (1, "2"), (1, "1")], None),
        ("mila", 'partition = "unkillable"', [(1, "1")], "at most --gpus 1"),
        ("mila", 'gpus = "h100:4"', [(1, "h100:4")], "at most 4"),
    ],
)
def test_the_job_is_the_smallest_that_a_site_allows(project, site, settings, expected, why):
    ctk.add_cluster("lab", site=site)
    (project / "ctk.toml").write_text(f"[run]\n{settings}")
    cluster = Cluster("lab")

    chosen = sizes.choose(experiment.options_for(Project.find(), cluster), cluster)

    assert [(size.nodes, size.gpus) for size in chosen.options] == expected
    assert why in chosen.why_one_node if why else chosen.why_one_node is None


@pytest.mark.parametrize(
    ("files", "source"),
    [
        ({}, "pytorch"),
        ({"requirements.txt": "requests"}, "pytorch"),
        ({"requirements.txt": "jax"}, None),
        ({"ctk.toml": '[image]\nextends = "tensorflow"'}, None),
        ({"ctk.toml": '[clusters.lab]\nimage = "jax"'}, "jax"),
    ],
)
def test_the_image_is_the_projects_if_it_has_one(project, files, source):
    for name, text in files.items():
        (project / name).write_text(text)

    assert images.source_of(Project.find(), "lab") == source


class Site:
    """A cluster with two GPU nodes. Its jobs fail at once, unless a test has another rule."""

    def __init__(self, sim, project, monkeypatch):
        self.sim, self.packages = sim, {"torch": "2.9.0"}
        self.set_rule("")
        (sim.folder / "sbatch").chmod(0o755)
        sim.add_setup(f"PATH={sim.folder}:$PATH")
        cluster = Cluster("sim")
        sizes = {"max_seconds": None, "count": 2, "cpus": 8, "megabytes": 8000}
        cluster.facts.node_groups = [
            NodeGroup(partition="gpu", is_default=True, gpus={"a100": 4}, **sizes)
        ]
        cluster.save_facts()

        def build(placement):
            assert placement.experiment.project_root == project
            return sim.image.model_copy(update={"packages": self.packages})

        monkeypatch.setattr(images, "obtain_image", build)

    def set_rule(self, code):
        (self.sim.folder / "sbatch").write_text(
            f"""#!/bin/bash
            state='FAILED|None'
            {code}
            {PROGRAMS}/sbatch "$@" && sed -i "s/PENDING|Priority/$state/" "$STAND_IN/queue"
            """
        )

    def checks(self):
        return {check.name: check for check in gpu_job.check(Cluster("sim"), Project.find())}


@pytest.fixture
def site(sim, project, monkeypatch):
    return Site(sim, project, monkeypatch)


def test_the_job_takes_the_projects_place_and_none_of_its_contents(site, project, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "PRIVATE-1")
    (project / "PRIVATE-2.py").touch()
    (project / "vars.env").write_text("A=PRIVATE-3")
    (project / "ctk.toml").write_text(
        """
        [run]
        gpus = "a100:8"
        account = "lab"
        time = "2d"
        secret = ["MY_TOKEN"]
        env_file = "vars.env"
        env = { B = "PRIVATE-4", NCCL_SOCKET_IFNAME = "ib1" }
        sweep = { lr = ["PRIVATE-5"] }
        data = { d = "local:PRIVATE-2.py" }
        """
    )
    before = sorted(project.iterdir())

    folder = Path(site.checks()["job"].detail.splitlines()[-1])

    script = (folder / "job.sh").read_text()
    wanted = {"--account": "lab", "--nodes": "2", "--gres": "gpu:a100:1", "--time": "00:10:00"}
    assert directives(script).items() >= wanted.items()
    assert "NCCL_SOCKET_IFNAME=ib1" in script and "PET_RDZV_CONF=timeout=" in script
    sent = [path for path in site.sim.root.rglob("*") if path.is_file()]
    assert not [path for path in sent if b"PRIVATE" in path.read_bytes()]
    (code,) = (path for path in sent if path.name.endswith(".tar.gz"))
    with tarfile.open(code) as archive:
        assert archive.getnames() == ["check_gpu.py"]
    assert sorted(project.iterdir()) == before
    with pytest.raises(CtkError, match="has no runs yet"):
        ctk.status()


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        ("echo 'sbatch: error: one node only' >&2; exit 1", "one node only"),
        ("state='PENDING|QOSMaxNodePerJobLimit'", "QOSMaxNodePerJobLimit"),
    ],
)
def test_one_node_is_tried_if_slurm_will_not_have_two(site, answer, said):
    site.set_rule(f'if grep -qe --nodes=2 "${{@: -1}}"; then {answer}; fi')

    checks = site.checks()

    assert checks["request"].detail.startswith("1 node with 2 × GPU")
    assert said in checks["request"].detail and not checks["request"].required
    assert "PENDING" not in (site.sim.folder / "queue").read_text()
    script = Path(checks["job"].detail.splitlines()[-1], "job.sh").read_text()
    assert "start_with=srun" in script


def test_a_refusal_of_every_size_is_an_error(site):
    site.sim.set_fault("refuses")

    with pytest.raises(CtkError, match="Invalid account"):
        site.checks()


def test_jax_gets_one_process_on_one_node(site):
    site.packages = {"jax": "0.6"}

    checks = site.checks()

    script = Path(checks["job"].detail.splitlines()[-1], "job.sh").read_text()
    assert "node_count=1 gpus_per_node=2 procs_per_node=1" in script
    assert "only an image with PyTorch" in checks["request"].detail


def test_an_interrupted_doctor_waits_for_the_same_job_but_a_finished_one_does_not(site):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(gpu_job, "Watcher", interrupt)
        site.checks()

    assert "Slurm job 101" in site.checks()["job"].detail
    assert "Slurm job 102" in site.checks()["job"].detail
