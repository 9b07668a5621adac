"""Datasets whose name is a path."""

import csv
import subprocess
import tarfile
from pathlib import Path

import pytest

import ctk
from ctk import CtkError, UsageError
from ctk.jobs import combining, places, snapshot


def places_of(sim, **options):
    return [(each.place, each.writable) for each in sim.spec(**options).placement.datasets]


@pytest.mark.parametrize(
    ("name", "place"),
    [
        ("pets", "/data/pets"),
        ("./data/", "/workspace/exp/data"),
        ("../data//a b", "/workspace/data/a b"),
        ("/workspace/data", "/workspace/data"),
        ("//mnt/x/../y", "/mnt/y"),
        ("$SLURM_TMPDIR/data", "/tmp/data"),
        ("${TMPDIR}/data", "/tmp/data"),
        ("/localscratch/me.7/data", "/tmp/data"),  # as a shell on a node expands it
    ],
)
def test_a_path_starts_where_it_was_typed(sim, project, monkeypatch, name, place):
    (project / "ctk.toml").touch()
    (project / "exp").mkdir()
    monkeypatch.chdir(project / "exp")
    monkeypatch.setenv("SLURM_TMPDIR", "/localscratch/me.7")

    assert places_of(sim, data=f"{name}=/x") == [(place, False)]
    assert places_of(sim, stage={name: "/x:rw"}) == [(place, True)]


def test_a_path_of_ctk_toml_starts_at_the_top_and_a_flag_replaces_it(sim, project, monkeypatch):
    (project / "ctk.toml").write_text(
        '[datasets]\npets = "/p"\n[datasets."./data"]\nsim = "/d"\n'
        '[run]\nstage = ["./data:rw", "pets:rw"]'
    )
    (project / "exp").mkdir()
    monkeypatch.chdir(project / "exp")

    assert places_of(sim) == [("/workspace/data", True), ("/data/pets", True)]
    assert places_of(sim, data="../data=/y") == [("/workspace/data", False), ("/data/pets", True)]


def test_a_record_gives_back_the_same_datasets(project):
    flags = combining.parse_flags({"stage": {Path("/a"): "local:b:rw", "./c": "/d:ro", "e": ":rw"}})
    assert combining.from_record(combining.to_record(flags)).stage == flags.stage


@pytest.mark.parametrize(
    ("options", "said"),
    [
        *(
            ({"data": f"{name}=/x"}, "is ctk's own")
            for name in (".", "/outputs/x", "/.ctk", "$SLURM_TMPDIR", "/tmp/.ctk/x", "./.git")
        ),
        ({"data": "/usr=/x"}, "is the system's"),
        ({"stage": "=/x"}, "single quotes"),
        ({"stage": "/=/x"}, "single quotes"),
        ({"data": "../x=/x"}, "outside the project.\nIn the job that is /x"),
        ({"data": "$SLURM_TMPDIR/../x=/x"}, r"outside \$SLURM_TMPDIR"),
        ({"data": "data/x=/x"}, r"write \./data/x"),
        ({"data": "~/x=/x"}, "no other variable"),
        ({"data": "./a\nb=/x"}, "cannot be a job's path"),
        ({"data": f"./{'é' * 128}=/x"}, "cannot be a job's path"),
        ({"data": "./data"}, "has no source"),
        ({"data": "./train.py/a/b=/x"}, "train.py is a file"),
        ({"data": "a=/x:rw"}, "--stage with :rw"),
        ({"stage": "a=/x.sqsh:rw"}, "squashfs"),
        ({"data": "./a=/x", "stage": "/workspace/a=/y"}, "both --data and --stage"),
        ({"data": ["a=/x", "/data/a=/y"]}, "both be at /data/a"),
        ({"data": ["./a/b=/x", "./a=/y"]}, "which is read-only"),
        ({"data": ["a=/x", "/data=/y"]}, "which is read-only"),
        ({"data": "/mnt/a=/x", "bind": "/y:/mnt/"}, "would cover"),
    ],
)
def test_a_place_that_cannot_work_is_refused(sim, options, said):
    with pytest.raises(UsageError, match=said):
        sim.spec(**options)


def test_what_a_dataset_covers_is_not_sent(sim, project, capsys):
    (project / "data").mkdir()
    (project / "data/prepare.py").touch()
    with (project / "data/train.bin").open("w") as file:
        file.truncate(2 * snapshot.MAX_BYTES)
    (project / "link").symlink_to(sim.folder)

    layers = sim.spec(data=["./data=/x", "./link=/x"]).experiment.code_layers

    assert list(snapshot.files_of(layers)) == ["train.py"]
    assert "warning" not in capsys.readouterr().err
    with pytest.raises(
        CtkError, match=r"data/prepare\.py would not be sent, since data is a dataset"
    ):
        sim.spec("data/prepare.py", data="./data=/x")


@pytest.fixture
def source(sim):
    (sim.folder / "set").mkdir()
    (sim.folder / "set/x").write_text("cat")
    (sim.folder / "set/x").chmod(0o444)
    return sim.folder / "set"


def mounts(sim):
    """Each destination's source and options, in their order."""
    rows = csv.reader(word for word in sim.container()[0] if word.startswith("type=bind"))
    return {row[2].partition("=")[2]: (row[1].partition("=")[2], *row[3:]) for row in rows}


def test_mount_points_exist_only_while_the_job_runs(sim, source):
    name = 'a "b", $(touch ran) é'
    run = sim.submit(data={f"./{name}/set": source, "./-x": source / "x"}, stage={"/tmp/s": source})
    workspace = Path(run.folder, "workspace")

    sim.run_job(run, f"test -d s && cp -a {workspace} {run.folder}/outputs/seen")

    assert ctk.status(run).state == "completed", ctk.logs(run)
    seen = Path(run.folder, "outputs/seen")
    assert (seen / name / "set").is_dir() and (seen / "-x").is_file()
    assert mounts(sim)[f"/workspace/{name}/set"] == (str(source), "ro")
    assert not any(workspace.iterdir())
    assert not [each for each in sim.container()[1] if each.startswith("CTK_DATA")]


def test_a_place_among_the_users_own_files_has_to_exist(sim, source, monkeypatch):
    monkeypatch.setattr(places, "NODE_SCRATCH", "/node")  # pytest's folders may be in /tmp
    place = sim.folder / "sets/pets"
    with pytest.raises(CtkError, match="among your own files on sim, and does not exist"):
        sim.submit(data={place: source})
    assert not sim.submitted and not place.parent.exists()

    place.mkdir(parents=True)
    assert sim.submit(data={place: source}).job_id


def test_a_fetch_leaves_out_the_mount_points_of_a_job_that_was_killed(sim, source):
    run = sim.submit(data={"./a/set": source, "./b/x": source / "x"})
    with Path(run.folder, "lib/batch.sh").open("a") as file:
        file.write("\nremove_unchanged_code() { :; }\n")
    sim.run_job(run, f"touch {run.folder}/workspace/mine")

    assert Path(run.folder, "workspace/b/x").exists()
    assert [path.name for path in Path(ctk.fetch(run).path, "workspace").iterdir()] == ["mine"]


def test_a_writable_copy_holds_another_dataset_and_can_be_kept(sim, source):
    with tarfile.open(sim.folder / "set.tar", "w") as archive:
        archive.add(source, ".")
    stage = {"/tmp/d/in": source, "/tmp/d": f"{source}.tar:rw"}
    work = "cd .ctk/data/.[0-9a-f]*/in/.. && test $(stat -c %a x) = 644 && echo ! >>x"

    run = sim.finished(stage=stage, keep="d/x", work=work)

    assert ctk.status(run).state == "completed", ctk.logs(run)
    options = [(place, how[1:]) for place, how in mounts(sim).items() if "/tmp/d" in place]
    assert options == [("/tmp/d", ()), ("/tmp/d/in", ("ro",))]
    assert Path(run.folder, "outputs/d/x").read_text() == "cat!\n"


def test_a_link_out_of_a_dataset_never_hides_the_code(sim, project, source):
    (project / "data").mkdir()
    (project / "data/load.py").write_text("pass")
    (source / "part").mkdir()
    (source / "part/link").symlink_to("../x")

    sim.finished(data={"./data/part": source / "part"})

    assert "/workspace/data" not in mounts(sim)
    assert mounts(sim)["/workspace/data/x"] == (str(source / "x"), "ro")


def test_the_sites_data_folder_stays_if_no_dataset_is_in_it(sim, source):
    sim.finished(data={"./data": source})
    assert "--no-mount" not in sim.container()[0]
    sim.finished(data={"/data/a/b": source})
    assert "--no-mount" in sim.container()[0]


@pytest.mark.linux
def test_a_node_keeps_a_runs_outputs_only_until_that_run_is_resumed(tmp_path):
    code = """
        source "$0/lib/kept.sh" && root=$PWD && mkdir -p runs/a/{outputs,records/1}
        key() { key_of data/a "$root/runs/a/outputs"; }
        key && key && mkdir runs/a/records/2 && key
    """
    argv = ["bash", "-c", code, Path(combining.__file__).parent]
    first, second, resumed = subprocess.check_output(argv, cwd=tmp_path).split()
    assert first == second != resumed


def test_a_rerun_on_a_cluster_that_lacks_the_dataset_is_refused(sim, project):
    (project / "ctk.toml").write_text(f'[clusters.sim]\ndata = {{"./data" = "{sim.folder}"}}')
    run = sim.submit()
    sim.add_setup("true", name="other")

    with pytest.raises(ctk.UsageError, match=r"a dataset at \./data, and on other it has none"):
        ctk.rerun(run, cluster="other")
