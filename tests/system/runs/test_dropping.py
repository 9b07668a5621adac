"""Earlier images go by themselves, and come back with the same digest."""

import os

import pytest
from support import wait_until
from support.jobs import as_on_another_laptop, finish, wait, write_script


@pytest.fixture
def words(newcomer):
    """New ones each time: other tests share the cache, and an image that they asked for stays."""
    write_script(newcomer, "import os; print('the word is', os.environ['WORD'])")
    return [os.urandom(4).hex() for _ in range(2)]


def write_recipe(user, word, more=""):
    user.write("ctk.toml", f'[image]\nextends = "python"\nenv = {{WORD = "{word}"}}\n{more}')


def images_there(cluster):
    return [path.name for path in cluster.login.path(cluster.scratch / "ctk").glob("images/*.sif")]


def test_an_earlier_image_is_dropped_and_a_rerun_restores_it(newcomer, cluster, words):
    write_recipe(newcomer, words[0])
    first = finish(newcomer, "job.py")
    (name,) = images_there(cluster)
    here = newcomer.path(f"{newcomer.env['XDG_CACHE_HOME']}/ctk/images/{name}")
    assert here.exists()
    wait_until(lambda: not cluster.slurm("squeue", "--noheader", "--jobs", first["job_id"]))

    write_recipe(newcomer, words[1])
    finish(newcomer, "job.py")
    assert not here.exists() and len(images_there(cluster)) == 1
    assert name not in images_there(cluster)

    again = newcomer.ctk("rerun", "--follow", first["id"])
    assert f"the word is {words[0]}" in again.stdout
    assert "Restoring image" in again.stderr and "Sending the changes" in again.stderr


@pytest.mark.full
def test_a_waiting_job_keeps_its_image_until_it_has_ended(newcomer, cluster, words):
    write_recipe(newcomer, words[0], 'pip = ["six"]\nrun = ["head -c 99999 /dev/urandom >/opt/x"]')
    held = newcomer.json("run", "--sbatch=--hold", "job.py")
    (name,) = images_there(cluster)
    write_recipe(newcomer, words[1], 'pip = ["six", "idna"]')
    finish(newcomer, "job.py")
    assert name in images_there(cluster)

    cluster.slurm("scontrol", "release", held["job_id"])
    wait(newcomer, held)
    wait_until(lambda: newcomer.ctk("status") and name not in images_there(cluster))

    refusal = as_on_another_laptop_without_cache(newcomer).ctk("rerun", held["id"], check=False)
    assert "repeat it there" in refusal.stderr
    here = newcomer.ctk("rerun", "--cluster", "local", held["id"])
    assert "Restoring image" in here.stderr and f"the word is {words[0]}" in here.stdout


def as_on_another_laptop_without_cache(user):
    other = as_on_another_laptop(user)
    other.env["XDG_CACHE_HOME"] = str(user.folder / "other/cache")
    return other
