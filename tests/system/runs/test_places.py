"""Data where the code looks for it."""

import pytest
from support.jobs import (
    TWO_NODES,
    add_cluster,
    fetched,
    finish,
    reports,
    wait_for_output,
    write_script,
)

# A stand-in with the shape of nanoGPT: the script joins the path, and git ignores what it reads.
TRAIN = """
    import os
    folder = os.path.join("data", "poems")
    sizes = [len(open(os.path.join(folder, name), "rb").read()) for name in ("train.bin", "val.bin")]
    os.makedirs("out", exist_ok=True)
    open("out/ckpt.pt", "w").write(str(sizes))
"""
LOOK = """
    import json, os, sys
    def can_write(path):
        try:
            return bool(open(path, "a").write("!"))
        except OSError:
            return False
    found = {path: [open(os.path.expandvars(path)).read()] for path in sys.argv[1:]}
    for path in found:
        found[path].append(can_write(os.path.expandvars(path)))
    json.dump(found, open(f"/outputs/{os.uname().nodename}.json", "w"))
"""


def written(user, run):
    workspace = fetched(user, run) / "workspace"
    return sorted(str(path.relative_to(workspace)) for path in workspace.rglob("*"))


def test_a_project_that_reads_what_git_ignores_runs_unchanged(user):
    write_script(user, TRAIN, "train.py")
    files = {".gitignore": "*.bin\n*.pt\n", "data/poems/prepare.py": ""}
    for name, text in (
        files | {"data/poems/train.bin": "12345", "data/poems/val.bin": "67"}
    ).items():
        user.write(name, text)
    user.run(["git", "init", "--quiet"])

    failed = finish(user, "train.py", state="failed")
    option = "./data/poems=local:data/poems"
    mounted = finish(user, "--data", option, "train.py")
    user.write(".ctkignore", failed["next_step"].partition(".ctkignore:")[2].replace(" ", ""))
    brought_back = finish(user, "train.py")

    assert "warning: the job may need data/poems/train.bin" in failed["log"]
    assert "because .gitignore, line 1, ignores '*.bin'" in failed["reason"]
    assert f"--data {option}" in failed["next_step"]
    for run in (mounted, brought_back):
        assert "warning" not in run["log"] and written(user, run) == ["out", "out/ckpt.pt"]
        assert (fetched(user, run) / "workspace/out/ckpt.pt").read_text() == "[5, 2]"


def check_every_kind_of_place(user, cluster, *options):
    cluster.login.sh(
        """mkdir -p set/in linked/part empty && echo -n cat >set/in/x && chmod a-w set/in/x &&
        tar -C set -cf set.tar . && echo -n dog >linked/y && ln -s ../y linked/part/x""",
        cwd=cluster.scratch,
    )
    write_script(user, LOOK, "exp/job.py")
    user.sh("ln -s /mnt/disk/data exp/link")
    there, cat = cluster.scratch, "cat"
    datasets = [
        ("--data", f"./link={there}/set", "link/in/x", [cat, False]),
        ("--data", f"../a file, too={there}/set/in/x", "../a file, too", [cat, False]),
        ("--data", f"./part={there}/linked/part", "part/x", ["dog", False]),
        ("--data", f"/home/mate/sets={there}/set", "/home/mate/sets/in/x", [cat, False]),
        ("--data", f"{there}/empty={there}/set", f"{there}/empty/in/x", [cat, False]),
        ("--data", f"./own/inner={there}/set", "own/inner/in/x", [cat, False]),
        ("--stage", f"./own={there}/set:rw", "own/in/x", [cat, True]),
        (
            "--stage",
            f"$SLURM_TMPDIR/data={there}/set.tar:rw",
            "$SLURM_TMPDIR/data/in/x",
            [cat, True],
        ),
        ("--stage", f"/data={there}/set.tar", "/data/in/x", [cat, False]),
    ]
    flags = [word for row in datasets for word in row[:2]]
    paths = {path: expected for *_, path, expected in datasets}

    run = finish(
        user, *options, *flags, "--keep=data/in/*", "job.py", *paths, cwd=user.project / "exp"
    )

    assert all(report == paths for report in reports(user, run)) and reports(user, run)
    assert (fetched(user, run) / "outputs/data/in/x").read_text() == "cat!"
    assert cluster.login.path(there / "set/in/x").read_text() == "cat"
    assert written(user, run) == []
    return run


@pytest.mark.full
def test_every_kind_of_place_on_two_nodes(user, cluster):
    assert len(reports(user, check_every_kind_of_place(user, cluster, *TWO_NODES))) == 2


@pytest.mark.full
@pytest.mark.first_site
def test_every_kind_of_place_with_an_old_apptainer(user, cluster):
    user.write("lab.toml", 'module = "apptainer/1.1.3"')
    add_cluster(user, "--site", "lab.toml", "--root", cluster.scratch / "own")
    check_every_kind_of_place(user, cluster)


@pytest.mark.full
def test_a_writable_copy_in_an_allocation_is_each_runs_own(user, cluster):
    cluster.login.write(cluster.scratch / "set/x", "cat")
    write_script(user, LOOK)
    stage = f"./data={cluster.scratch}/set"
    held = user.json("alloc", "--time", "20m", "--mem", "2G", "--stage", f"{stage}:rw")
    inside = ("--in", held["id"])
    try:
        runs = [finish(user, *inside, "job.py", "data/x")]
        visit = user.ctk("exec", held["id"], "--", "sh", "-c", "cat data/x && echo ? >>data/x")
        runs.append(finish(user, *inside, "job.py", "data/x"))
        runs.append(finish(user, *inside, "--stage", stage, "job.py", "data/x"))
    finally:
        user.ctk("cancel", held["id"])

    assert visit.stdout == "cat" and "is already staged" in runs[1]["log"]
    found = [reports(user, run)[0]["data/x"] for run in runs]
    assert found == [["cat", True], ["cat", True], ["cat", False]]


@pytest.mark.full
def test_a_visit_sees_the_datasets_and_a_fetch_meanwhile_does_not(user, cluster):
    cluster.login.write(cluster.scratch / "set/x", "cat")
    data = (f"--data=./a/set={cluster.scratch}/set", f"--stage=./b/x={cluster.scratch}/set/x")
    run = user.json("run", *data, "--", "sh", "-c", "touch mine; echo ready; sleep 300")
    try:
        wait_for_output(cluster, run, "ready\n")
        assert user.ctk("exec", run["id"], "--", "cat", "a/set/x", "b/x").stdout == "catcat"
        assert written(user, run) == ["mine"]
    finally:
        user.ctk("cancel", run["id"])
