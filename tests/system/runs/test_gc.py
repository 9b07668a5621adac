import pytest
from support.jobs import add_cluster, finish, wait, write_script


def test_gc_on_a_cluster_spares_what_jobs_need_and_what_was_not_fetched(newcomer, cluster):
    write_script(newcomer, "open('/outputs/result', 'w').write('1')")
    taken, untaken, lost = (finish(newcomer, "job.py") for _ in range(3))
    newcomer.ctk("fetch", taken["id"])
    newcomer.ctk("fetch", lost["id"], "-o", "deleted")
    newcomer.sh("rm -r deleted")
    queued = newcomer.json("run", "--sbatch=--hold", "job.py")
    root = cluster.login.path(cluster.scratch / "ctk")
    stray = cluster.login.write(cluster.scratch / "ctk/images" / f"{'0' * 64}.sif", "old")
    cluster.login.write(f"{stray}.verified", "")

    asked = newcomer.ctk("gc", "--cluster", "tc", "--all")
    assert str(stray) in asked.stdout and cluster.login.path(stray).exists()
    removed = newcomer.json("gc", "--cluster", "tc", "--all", "--yes")

    assert {item["path"] for item in removed if item["removed"]} == {str(stray), taken["folder"]}
    assert {path.name for path in (root / "runs").iterdir()} == {
        untaken["id"],
        lost["id"],
        queued["id"],
    }
    assert "is no longer on tc" in newcomer.ctk("resume", taken["id"], check=False).stderr
    cluster.slurm("scontrol", "release", queued["job_id"])
    wait(newcomer, queued)

    newcomer.ctk("gc", "--cluster", "tc", "--all", "--yes")
    assert list((root / "images").iterdir()) == []
    assert "Sending the image" in finish(newcomer, "job.py")["log"]


def test_gc_spares_the_users_files_in_a_root_that_was_in_use(local_user, cluster):
    theirs = [
        *("code/thesis/.git/HEAD", "code/notes.txt", "code/v1.tar.gz", "runs/exp1/log"),
        *("datasets/imagenet/a.jpg", f"datasets/{'a' * 16}/cache.arrow", "old.removing"),
        *("images/mine.sif", f"images/{'b' * 64}.sif", "images/big.sif.part", "images/x.pull"),
        *("probe.py", "probe.python/a.py", "scans.part1.tar", "builds/gromacs/build.sh"),
    ]
    litter = [f"images/{'c' * 64}.{'d' * 12}.part", "probe.Ab3dEf", f"builds/{'e' * 16}"]
    for name in (*theirs, litter[0], f"{litter[1]}/zstd.sif", f"{litter[2]}/build.sh"):
        cluster.login.write(cluster.scratch / name, "text")
    cluster.login.sh(f"find {cluster.scratch} -exec touch -d '30 days ago' {{}} +")
    add_cluster(local_user, "--root", cluster.scratch)
    write_script(local_user, "pass")
    local_user.write(local_user.folder / "pets/cat", "cat")
    finish(local_user, "--data", f"pets=local:{local_user.folder}/pets", "job.py")
    local_user.sh("rm -r ../state/ctk/clusters/tc/sent")  # only the run's record names the upload

    removed = local_user.json("gc", "--cluster", "tc", "--all", "--yes")

    assert all(cluster.login.path(cluster.scratch / name).exists() for name in theirs)
    assert not any(cluster.login.path(cluster.scratch / name).exists() for name in litter)
    reasons = {item["why"] for item in removed if item["removed"]}
    assert {"uploaded dataset", "image that no job needs"} <= reasons
    # This user has never run anything locally.
    local_user.ctk("gc", "--dry-run")


@pytest.mark.full
def test_gc_on_this_machine_removes_superseded_images(local_user):
    shared = local_user.json("build", "python")["path"]
    local_user.env["CTK_HOME"] = str(local_user.folder / "ctk")
    local_user.sh(f"cp {shared} image.sif && chmod +w image.sif")
    old = local_user.json("build", "image.sif")
    local_user.sh("printf x >> image.sif")
    new = local_user.json("build", "image.sif")

    listed = local_user.json("gc", "--dry-run")
    assert local_user.path(old["path"]).exists()
    local_user.ctk("gc", "--yes")

    assert old["path"] in [item["path"] for item in listed]
    assert [local_user.path(image["path"]).exists() for image in (old, new)] == [False, True]
