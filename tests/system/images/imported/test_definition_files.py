import os
import signal

from support import VENV, tiny, wait_until
from support.host import kill_group
from support.tiny import inside

TWO_STAGES = """\
Bootstrap: scratch
Stage: first
%arguments
    WORD=default
    NOTES=notes
%files
    base/* /
    "{{ NOTES }}/my file.txt" /opt/copied
%post
    echo '{{ WORD }}' >/opt/word

Bootstrap: scratch
%files
    base/* /
%files from first
    /opt/* /opt/
%environment
    export FROM_DEFINITION=yes
%runscript
    export ACTIVE=yes
    exec "$@"
"""


def test_stages_arguments_and_copied_files(user):
    tiny.write_definition(user)
    user.write("image.def", TWO_STAGES.replace("\n", "\r\n").encode("utf-8-sig"))
    user.write("notes/my file.txt", "first\n")
    build = ("build", "image.def", "--build-arg", 'WORD=a, "b"')

    image = user.json(*build)
    assert inside(user, image, "cat", "/opt/copied", "/opt/word") == 'first\na, "b"'
    assert image["compression"] == "zstd"
    show = ("sh", "-c", "echo $ACTIVE $FROM_DEFINITION")
    assert inside(user, image, *image["wrapper"], *show) == "yes yes"

    user.write("notes/not copied.txt", "")
    assert user.ctk("-v", *build).stderr == ""

    user.write("notes/my file.txt", "other\n")
    assert inside(user, user.json(*build), "cat", "/opt/copied") == "other"

    user.write("plain.def", user.ctk(*build, "--dry-run").stdout)
    user.run(["apptainer", "build", "plain.sif", "plain.def"])
    assert inside(user, "plain.sif", "cat", "/opt/word") == 'a, "b"'


def test_post_cannot_reach_the_hosts_temporary_folders_or_home(user):
    home = user.env["HOME"]
    cleaning = f"rm -rf /tmp/* /var/tmp/* /root/* {home}/*"
    tiny.write_definition(user, f"%post\n{cleaning}\n%test\nrm -rf /tmp/* /var/tmp/*")
    user.env["APPTAINER_BINDPATH"] = f"{home}:/root"
    user.run_ctk_from_a_copy()
    # In a mount namespace of its own, with throwaway folders, in case ctk fails this test.
    script = f"""
        mount -t tmpfs throwaway /tmp && mount -t tmpfs throwaway /var/tmp || exit
        as_user() {{ setpriv --reuid {user.user} --regid {user.user} --init-groups "$@"; }}
        as_user touch /tmp/mine /var/tmp/mine {home}/mine
        as_user {VENV}/bin/ctk build image.def && ls /tmp/mine /var/tmp/mine {home}/mine
    """
    result = user.run(["unshare", "--mount", "bash", "-c", script], root=True, env=user.env)
    assert result.stdout.count("mine") == 3


def test_files_that_post_gives_away_are_packed_and_never_left_behind(user):
    give_away = "mkdir /opt/x /tmp/x; touch /opt/x/a /tmp/x/a; chmod 700 /opt/x; chown -R 7 /*/x"
    building = user.folder / "ctk/cache/building"

    tiny.write_definition(user, f"%post\n{give_away}; touch /opt/ready; sleep 600")
    killed = user.start("build", "image.def")
    wait_until(lambda: list(building.glob("*/*/rootfs/opt/ready")))
    os.killpg(killed.pid, signal.SIGKILL)
    kill_group(killed)

    tiny.write_definition(user, f"%post\n{give_away}; echo it broke $((6 * 7)); false")
    failed = user.ctk("build", "image.def", check=False)
    assert failed.returncode == 1 and "it broke 42" in failed.stderr

    tiny.write_definition(user, f"%post\n{give_away}")
    assert inside(user, user.json("build", "image.def"), "ls", "/opt/x") == "a"
    assert not list(building.iterdir())


def test_root_in_a_ci_container_can_build(user):
    tiny.write_definition(user, "%post\ntouch /opt/a; chown 7 /opt/a")
    without_a_capability = ["setpriv", "--bounding-set=-sys_module", VENV / "bin/ctk"]
    env = {"PATH": user.env["PATH"]}
    built = user.run([*without_a_capability, "build", "image.def"], root=True, env=env)
    user.run(["install", "-m644", built.stdout.strip(), "built.sif"], root=True)
    assert inside(user, "built.sif", "ls", "/opt") == "a"


def test_a_user_without_subordinate_ids_can_build(user):
    tiny.write_definition(user, "%post\ntouch /opt/a")
    script = f"""
        mount --bind /dev/null /etc/subuid || exit
        exec setpriv --reuid {user.user} --regid {user.user} --init-groups {VENV}/bin/ctk "$@"
    """
    ctk = ["unshare", "--mount", "bash", "-c", script, "bash", "build", "image.def"]
    assert inside(user, user.run(ctk, root=True, env=user.env).stdout.strip(), "ls", "/opt") == "a"

    tiny.write_definition(user, "%post\nfalse")
    assert "no line in /etc/subuid" in user.run(ctk, root=True, env=user.env, check=False).stderr


def test_warns_about_setup_and_copies_into_tmp(user):
    tiny.write_definition(user, "    image.def /tmp/\n%setup\n    true")
    said = user.ctk("build", "image.def").stderr
    assert "%setup runs on the building machine" in said
    assert "%files copies into /tmp" in said


def test_a_misspelt_build_argument_is_refused(user):
    tiny.write_definition(user, "%post\necho {{ VERSION }}")
    failed = user.ctk("build", "image.def", "--build-arg=VERSON=1", check=False)
    assert failed.returncode == 2
    assert "Did you mean 'VERSION'?" in failed.stderr
