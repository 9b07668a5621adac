"""Datasets that are bound, staged and uploaded, and results that are kept from a node's disk."""

import hashlib
import json
import os

import pytest
from support import faults
from support.host import wait_until
from support.jobs import add_cluster, fetched, finish, reports, wait, wait_for_output, write_script
from support.marks import only_in_full

LIST = """
    import json, os, pathlib, socket
    def read(path):
        if path.is_file(): return path.read_text()
        return {p.name: read(p) for p in path.iterdir()}
    report = {p.name: read(p) for p in pathlib.Path("/data").iterdir()}
    for name in report:
        assert os.environ[f"CTK_DATA_{name.upper()}"] == f"/data/{name}"
        assert not os.access(f"/data/{name}", os.W_OK)
    json.dump(report, open(f"/outputs/{socket.gethostname()}.json", "w"))
"""
TREE = {"a.txt": "A", "sub": {"b c.txt": "B"}}
MAKE_TREE = "mkdir -p tree/sub && printf A > tree/a.txt && printf B > 'tree/sub/b c.txt'"


def test_every_kind_of_dataset_is_staged_on_every_node(user, cluster):
    folder = cluster.scratch / 'é, 100%: "odd" $path'
    cluster.login.run(["mkdir", folder])
    cluster.login.sh(
        f"""set -e; {MAKE_TREE}
        for kind in tar tar.gz tar.xz tar.zst; do tar -C tree -caf set.$kind .; done
        {{ module load apptainer || module load singularity; }} && mksquashfs tree set.sqfs -quiet
        ln -s tree link""",
        cwd=folder,
    )
    zipping = ["python", "-m", "zipfile", "-c", "../set.zip", *TREE]
    cluster.ctk_user().run(zipping, cwd=folder / "tree")
    files = {
        kind.replace(".", "_"): f"set.{kind}"
        for kind in ("tar", "tar.gz", "tar.xz", "tar.zst", "zip", "sqfs")
    }
    staged = files | {"folder": "tree", "link": "link", "file": "tree/a.txt"}
    options = [f"--stage={name}={folder}/{path}" for name, path in staged.items()]
    options += [f"--data=bound={folder}/tree", f"--data=mounted={folder}/set.sqfs"]
    write_script(user, LIST + "    print('mounts', open('/proc/mounts').read())")

    run = finish(user, "--nodes", "2", "--mem", "1G", *options, "job.py")

    expected = dict.fromkeys([*staged, "bound", "mounted"], TREE) | {"file": "A"}
    assert reports(user, run) == [expected, expected]
    assert run["log"].count("staging 'tar'") == 2
    assert "/data/sqfs fuse.squashfuse" in run["log"]


def test_links_that_lead_out_of_a_bound_dataset_work(user, cluster):
    cluster.login.sh(
        f"""set -e; {MAKE_TREE}; mkdir -p model/blobs model/snapshots/main
        printf W > model/blobs/123
        cd model/snapshots/main
        ln -s ../../blobs/123 weights; ln -s {cluster.scratch}/tree absolute
        ln -s {cluster.scratch}/tree/a.txt one.txt""",
        cwd=cluster.scratch,
    )
    write_script(user, LIST + "    open('/extra/new', 'w').write('written')")
    inside_scratch = cluster.scratch.name

    run = finish(
        user,
        f"--data=model=$SCRATCH/{inside_scratch}/model/snapshots/main",
        f"--bind={cluster.scratch}/model:/extra",
        "job.py",
    )

    assert reports(user, run) == [{"model": {"weights": "W", "absolute": TREE, "one.txt": "A"}}]
    assert cluster.login.path(cluster.scratch / "model/new").read_text() == "written"


def test_only_an_uploads_changes_are_sent_and_a_queued_job_keeps_its_version(user, cluster):
    user.sh(MAKE_TREE)
    user.write("tree/large", "x" * 1_000_000)
    user.sh("ln -s large tree/link")
    user.write(
        "ctk.toml",
        '[run]\nimage = "python"\ndata = ["set"]\n[datasets.set]\nlocal = "tree"\ntc = "local:tree"\n',
    )
    write_script(user, LIST + "    assert not os.path.exists('/workspace/tree')")

    first = finish(user, "job.py")
    held = user.ctk("run", "--json", "--sbatch=--hold", "job.py")
    user.sh("printf AA > tree/a.txt && rm -r tree/sub")
    third, here = finish(user, "job.py"), finish(user, "--cluster", "local", "job.py")
    second = json.loads(held.stdout)
    cluster.slurm("scontrol", "release", second["job_id"])
    wait(user, second, "completed")

    large = dict.fromkeys(["large", "link"], "x" * 1_000_000)
    assert "Sending tree to tc (1.0 MB)" in first["log"]
    assert "Sending tree" not in held.stderr
    assert "Sending tree to tc (2 B)" in third["log"]
    assert reports(user, second) == [{"set": TREE | large}]
    assert reports(user, third) == reports(user, here) == [{"set": {"a.txt": "AA"} | large}]


@pytest.mark.full
def test_an_upload_with_a_loop_of_links_is_bound_and_staged(user):
    user.sh(f"{MAKE_TREE} && ln -s .. tree/sub/up && ln -s nothing tree/dangling")
    options = ("--data=bound=local:tree", "--stage=staged=local:tree")

    run = finish(user, *options, "sh", "-c", "cat /data/*/sub/up/sub/up/a.txt; echo")

    assert "\nAA\n" in run["log"] and "dangling is neither a file nor a folder" in run["log"]


@pytest.mark.full
@pytest.mark.exclusive
def test_an_upload_goes_on_inside_a_file_after_the_link_is_cut(newcomer, cluster, link):
    newcomer.ctk("ship", "python")
    content = os.urandom(20_000_000)
    newcomer.write("set/large", content)
    datasets = cluster.login.path(cluster.scratch / "ctk/datasets")
    words = ("--data=set=local:set", "sha256sum", "/data/set/large")

    with link.limited(mbit=40):
        sending = newcomer.start("run", *words)
        wait_until(lambda: sum(p.stat().st_size for p in datasets.glob("*/*/large")) > 10_000_000)
        with link.cut():
            assert "connection to tc was lost" in sending.communicate()[1]
    before = link.bytes_sent
    run = finish(newcomer, *words)

    assert link.bytes_sent - before < 12_000_000
    assert hashlib.sha256(content).hexdigest() in run["log"]


@pytest.mark.parametrize(
    "archive", ["escaping.tar", *only_in_full("truncated.tar.gz", "truncated.zip")]
)
def test_a_bad_archive_fails_the_job_before_training(user, cluster, archive):
    make = f"""
import io, os, tarfile, zipfile
with open("sample", "wb") as file: file.write(os.urandom(200_000))
with tarfile.open("truncated.tar.gz", "w:gz") as tar: tar.add("sample")
os.truncate("truncated.tar.gz", 100_000)
with tarfile.open("escaping.tar", "w") as tar:
    link = tarfile.TarInfo("out"); link.type = tarfile.SYMTYPE; link.linkname = "{cluster.scratch}"
    tar.addfile(link); tar.addfile(tarfile.TarInfo("out/escaped"))
    tar.addfile(tarfile.TarInfo("../../../../..{cluster.scratch}/escaped"))
with zipfile.ZipFile("truncated.zip", "w") as zip: zip.write("sample")
os.truncate("truncated.zip", 100_000)
"""
    cluster.ctk_user().run(["python", "-c", make], cwd=cluster.scratch)
    write_script(user, "print('training')")

    run = finish(user, f"--stage=set={cluster.scratch}/{archive}", "job.py", state="failed")

    assert archive in run["error"] and "training" not in run["log"]
    assert run["reason"] == "dataset 'set' could not be staged"
    assert not cluster.login.path(cluster.scratch / "escaped").exists()


def test_a_zip_file_cannot_write_outside_its_dataset(user, cluster):
    make = f"import zipfile; zipfile.ZipFile('a.zip', 'w').writestr('{'../' * 9}{cluster.scratch}/escaped', '')"
    cluster.ctk_user().run(["python", "-c", make], cwd=cluster.scratch)

    run = finish(user, f"--stage=set={cluster.scratch}/a.zip", "find", "/data/set", "-type", "f")

    assert f"/data/set{cluster.scratch}/escaped" in run["log"]
    assert not cluster.login.path(cluster.scratch / "escaped").exists()


def test_staging_onto_ram_is_checked_against_the_jobs_memory(user, cluster):
    user.write("lab.toml", 'node_scratch = "/dev/shm"\n')
    add_cluster(user, "--site", "lab.toml")
    cluster.login.sh("truncate -s 300M big.tar", cwd=cluster.scratch)
    write_script(user, "print('training')")

    run = finish(
        user, "--mem=200M", f"--stage=set={cluster.scratch}/big.tar", "job.py", state="failed"
    )

    assert "it needs 300 MiB, with 200 MiB on /dev/shm/" in run["error"]
    assert "is RAM" in run["error"] and "--mem" in run["next_step"]


KEEPER = """
    import os, pathlib, signal, socket, sys, time
    pathlib.Path("/tmp/ckpt/deep").mkdir(parents=True)
    def save(*_):
        time.sleep(2 if _ else 0)
        pathlib.Path(f"/tmp/ckpt/deep/{socket.gethostname()} 1.pt").write_text("weights")
        if _: os._exit(1)
    if sys.argv[2] in ("completed", "failed"): save()
    pathlib.Path("/tmp/ckpt/scrap.bin").touch()
    pathlib.Path(f"/outputs/ready.{socket.gethostname()}").touch()
    signal.signal(signal.SIGTERM, save)  # at the very last moment
    print("written")
    while len(list(pathlib.Path("/outputs").glob("ready.*"))) < int(sys.argv[1]): time.sleep(0.1)
    if sys.argv[2] == "completed": sys.exit(0)
    if sys.argv[2] == "failed" and os.environ.get("NODE_RANK", "0") == "0": sys.exit(1)
    time.sleep(3600)
"""


@pytest.mark.parametrize(
    ("nodes", "ending"),
    [(2, "failed"), (1, "cancelled"), *only_in_full((1, "completed"), (2, "timeout"))],
)
def test_kept_files_survive_however_the_job_ends(user, cluster, nodes, ending):
    write_script(user, KEEPER)
    if ending in ("cancelled", "timeout"):
        # This cluster signals every process, so a mounted image would go before the script does.
        user.write("lab.toml", "unpack_images = true\n")
        add_cluster(user, "--site", "lab.toml")
    options = ("--nodes", nodes, "--mem", "1G", "--time", "10", "--keep", "ckpt/**/*.pt")
    run = user.json("run", *options, "job.py", nodes, ending)
    wait_for_output(cluster, run, "written", count=nodes)

    if ending == "cancelled":
        user.ctk("cancel", run["id"])
    elif ending == "timeout":
        cluster.slurm("scontrol", "update", f"JobId={run['job_id']}", "EndTime=now+1")
    ended = wait(user, run, ending)

    kept = {path.name for path in (fetched(user, run) / "outputs/ckpt").rglob("*.*")}
    assert kept == {f"{node} 1.pt" for node in ended["history"][0]["nodes"]}
    assert len(kept) == nodes


def test_kept_files_of_the_same_name_do_not_replace_each_other(user):
    run = finish(user, "--nodes", "2", "--keep", "name", "sh", "-c", "hostname >/tmp/name")

    outputs = fetched(user, run) / "outputs"
    assert {(outputs / path).read_text() for path in ("name", *outputs.glob("n0*/name"))} == {
        "n009\n",
        "n010\n",
    }


def test_a_file_that_cannot_be_kept_fails_the_run_and_is_not_deleted(local_user):
    local_user.sh("mkdir scratch")
    command = "echo weights >/tmp/model.pt && chmod a-w /outputs"
    scratch = {"TMPDIR": str(local_user.project / "scratch")}

    run = finish(local_user, "--keep", "*.pt", "sh", "-c", command, state="failed", env=scratch)

    (model,) = local_user.path("scratch").glob("*/model.pt")
    assert model.parent.name in run["next_step"]


@pytest.mark.exclusive
def test_a_node_that_cannot_mount_unpacks_the_image_once(user, cluster):
    write_script(
        user,
        """
        import json, os
        image = "/tmp/.ctk/image"
        json.dump([os.path.isfile(image), os.path.isdir(image)], open(f"/outputs/{os.environ['SLURM_PROCID']}.json", "w"))
        """,
    )
    with faults.hidden("/dev/fuse", cluster.nodes[1]):
        run = finish(user, "--nodes", "2", "--procs", "2", "job.py")

    assert run["log"].count("unpacking the image") == 1
    assert reports(user, run) == [[True, False]] * 2 + [[False, True]] * 2
