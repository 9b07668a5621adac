"""ctk's own Apptainer, at the site that has only an old Singularity."""

import pytest
from support import faults, tiny
from support.jobs import add_cluster, finish, wait

pytestmark = pytest.mark.second_site

JOB = ("--gpus=1", "--image=image.def", "--", "sh", "-c", "echo inside $APPTAINER_NAME")


@pytest.fixture
def user(laptop, second_root):
    tiny.write_definition(laptop)
    add_cluster(laptop, "--root", second_root, "--account=lab", host="second")
    return laptop


def test_it_is_installed_once_and_again_after_a_purge(user, second_root, cluster):
    first = finish(user, *JOB)["log"]
    assert "Installing Apptainer in" in first and "inside " in first
    assert "Apptainer" not in finish(user, *JOB)["log"]

    waiting = user.json("run", "--sbatch=--hold", *JOB)
    (starter,) = cluster.login.path(second_root).glob("tools/*/libexec/apptainer/bin/starter")
    starter.unlink()
    cluster.slurm("scontrol", "release", waiting["job_id"])
    assert "ctk's Apptainer was purged" in wait(user, waiting, "failed")["reason"]

    assert "Installing Apptainer in" in user.ctk("resume", waiting["id"]).stderr
    cluster.slurm("scontrol", "release", user.json("status", waiting["id"])["job_id"])
    wait(user, waiting)
    removed = user.json("gc", "--cluster=tc", "--all", "--yes")
    assert any("/tools/apptainer-" in each["path"] and each["removed"] for each in removed)


@pytest.mark.full
@pytest.mark.exclusive
def test_forbidden_namespaces_are_told_before_the_queue_where_they_can_be_known(user, cluster):
    with faults.without_user_namespaces(cluster.login, *cluster.nodes):
        first = finish(user, *JOB, state="failed")
        second = user.ctk("run", *JOB, check=False)
    user.ctk("doctor", check=False)

    before_the_queue = first["log"].partition("Queued run")[0]
    assert "starts no container on the login node" in before_the_queue
    assert "forbids user namespaces" in first["reason"] and "help desk" in first["next_step"]
    assert second.returncode == 1 and "help desk" in second.stderr
    assert "Queued" not in second.stderr
    finish(user, *JOB)
