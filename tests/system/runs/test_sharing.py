"""Images that others have left on the cluster, and runs that leave ctk."""

import json

import pytest

from support import tiny
from support.jobs import add_cluster, finish, reports, wait, write_script
from support.layout import SOFTWARE


def publish(user, cluster, source="python", name="lab-v1.sif"):
    """Put an image in a folder of `colleague`, as a labmate would. Return that user and the file."""
    image = user.json("build", source, "--compression", "gzip")
    labmate, folder = cluster.login_as("colleague"), cluster.fresh_folder("colleague")
    labmate.write(folder / name, user.path(image["path"]).read_bytes())
    labmate.sh(f"chmod 755 {folder} && chmod 644 {folder / name}")
    return labmate, folder / name, image


@pytest.mark.full
def test_a_labmates_image_is_used_in_place_and_pinned(newcomer, cluster):
    user = newcomer
    labmate, sif, built = publish(user, cluster)
    labmate.sh(f"ln -s {sif.name} {sif.parent}/latest.sif")
    before = labmate.sh(f"stat -c '%y %z' {sif}; ls -a {sif.parent}").stdout
    user.write("ctk.toml", f'[run]\nimage = "cluster:{sif.parent}/latest.sif"\n')
    write_script(user, "print('hello from the lab')")

    run = finish(user, "job.py")
    print(run["log"])

    shown = user.json("show", run["id"])
    assert "hello from the lab" in run["log"] and "Hashing lab-v1.sif" in run["log"]
    assert shown["image_path"] == str(sif)
    for fact in ("digest", "size", "arch", "python", "glibc", "packages", "recipe"):
        assert shown["image"][fact] == built[fact]
    assert not list(cluster.login.path(cluster.scratch / "ctk").rglob("*.sif"))
    write_script(user, "import no_such_package", "broken.py")
    refused = user.ctk("run", "broken.py", check=False)
    assert "the job would fail as it starts" in refused.stderr and "Hashing" not in refused.stderr
    user.ctk("gc", "--cluster", "tc", "--all", "--yes")
    assert labmate.sh(f"stat -c '%y %z' {sif}; ls -a {sif.parent}").stdout == before

    held = user.json("run", "--sbatch=--hold", "job.py")
    labmate.sh(f"printf x | dd of={sif} bs=1 seek=20000 conv=notrunc")
    cluster.login.sh(f"bash -lc 'scontrol release {held['job_id']}'")

    assert "was changed after the run was submitted" in wait(user, held, "failed")["reason"]


@pytest.mark.full
def test_a_laptop_without_apptainer_learns_the_entrypoint_on_the_cluster(laptop, cluster):
    runscript = '%runscript\n    export GREETING=hello\n    exec "$@"'
    tiny.write_definition(laptop, runscript)
    env = {"PATH": f"{tiny.APPTAINER.parent}:{laptop.env['PATH']}"}
    laptop.run([tiny.APPTAINER, "build", "site.sif", "image.def"], env=env)
    cluster.login.write(cluster.scratch / "site's, 1.sif", laptop.path("site.sif").read_bytes())
    laptop.sh("rm -r base image.def site.sif")
    laptop.env |= {"CTK_AUTO_INSTALL": "0", "CTK_HOME": str(laptop.folder / "ctk-home")}
    add_cluster(laptop, "--root", cluster.scratch / "ctk")
    source = f"cluster:$SCRATCH/{cluster.scratch.name}/site's, 1.sif"

    run = finish(laptop, "--image", source, "--", "sh", "-c", "echo $GREETING world")
    print(run["log"])

    assert "hello world" in run["log"]
    assert laptop.json("inspect", source)["wrapper"] == ["/.singularity.d/runscript"]
    assert laptop.json("ship", source)["bytes_sent"] == 0
    laptop.ctk("build", source, "-o", "copy.sif")
    there = cluster.login.path(cluster.scratch / "site's, 1.sif")
    assert laptop.path("copy.sif").read_bytes() == there.read_bytes()


def unpack_on(host, user, archive, folder):
    """Give the archive to somebody who has no ctk, and return the folder that it unpacks to."""
    host.write(folder / archive, user.path(archive).read_bytes())
    host.sh(f"cd {folder} && tar -xf {archive}")
    return folder / archive.partition(".")[0]


ESTIMATE = """
    import json, os, pathlib, random, sys

    random.seed(int(os.environ["SEED"]))
    result = {
        "number": random.random(),
        "arguments": sys.argv[1:],
        "note": os.environ["NOTE"],
        "labels": pathlib.Path(os.environ["CTK_DATA_PETS"], "labels.txt").read_text(),
        "has_token": bool(os.environ["LAB_TOKEN"]),
        "rank": [os.environ[name] for name in ("SLURM_PROCID", "RANK", "WORLD_SIZE")],
    }
    pathlib.Path(f"/outputs/{os.environ['RANK']}.json").write_text(json.dumps(result))
"""
AWKWARD = 'it\'s "$HOME" `id` \\n, é\nsecond line'


def export_estimate(user, cluster):
    """Return the results of a run with two processes, which is then exported to `run.tar`."""
    cluster.login.write(cluster.scratch / "pets, 1:2/labels.txt", "cat dog")
    write_script(user, ESTIMATE)
    user.env["LAB_TOKEN"] = "0nly-0n-the-lapt0p"
    options = (
        "--procs",
        "2",
        "--env",
        "SEED=7",
        "--env",
        f"NOTE={AWKWARD}",
        "--secret",
        "LAB_TOKEN",
    )
    run = finish(
        user, *options, "--data", f"pets={cluster.scratch}/pets, 1:2", "job.py", AWKWARD, ""
    )
    user.ctk("export", run["id"], "-o", "run.tar")
    return reports(user, run)


def results_in(host, folder):
    files = sorted(host.path(folder).glob("results/outputs/*.json"))
    return [json.loads(path.read_text()) for path in files]


def test_an_export_gives_the_same_result_on_a_host_without_ctk(user, cluster):
    expected = export_estimate(user, cluster)
    host = cluster.login_as("colleague")
    folder = unpack_on(host, user, "run.tar", cluster.fresh_folder("colleague"))
    runtime = "module load apptainer 2>/dev/null || module load singularity"

    refused = host.sh(f"cd {folder} && ./run.sh", check=False)
    data = f"--data 'pets={cluster.scratch}/pets, 1:2'"
    host.sh(f"! command -v ctk && {{ {runtime}; }} && cd {folder} && LAB_TOKEN=own ./run.sh {data}")

    assert "export LAB_TOKEN=..." in refused.stderr and "--data pets=PATH" in refused.stderr
    assert results_in(host, folder) == expected and len(expected) == 2
    assert b"0nly-0n-the-lapt0p" not in user.path("run.tar").read_bytes()
    print(host.path(folder / "README.md").read_text(), host.path(folder / "run.sh").read_text())


@pytest.mark.full
@pytest.mark.parametrize("runtime", ["singularity", "apptainer/1.1.3"])
def test_an_export_runs_under_old_runtimes(user, cluster, runtime):
    expected = export_estimate(user, cluster)
    folder = unpack_on(user, user, "run.tar", user.folder)
    user.write(folder / "pets/labels.txt", "cat dog")
    env = {"PATH": f"{SOFTWARE / runtime}/bin:/usr/bin:/bin", "LAB_TOKEN": "own"}

    user.run(["bash", "run.sh", "--data", "pets=pets"], cwd=folder, env=env)

    assert results_in(user, folder) == expected
