"""What a recipe's keys do to the image."""

import json
import os
import time
from pathlib import Path

import pytest
from support import VENV
from support.wheels import C_MODULE, sdist, wheel

AWKWARD = "a 'b' \"c\" $(touch /tmp/x) `id` {{ d }} \\ é\n%post\nend"


def test_every_key_reaches_an_image_that_plain_apptainer_runs(builder):
    builder.offer(wheel("ctk-greet", "1.0", scripts=["greet"]))
    image = builder.build(
        extends="python",
        apt=["ed", "login"],
        pip=["ctk-greet"],
        files={"/opt/tools/hello": "#!/bin/sh\necho hello\n"},
        run=[
            "greet > /opt/greeting",
            "rm -r /usr/share/common-licenses",
            "chown 7:7 /opt/greeting",
        ],
        test=['test "$(id -u)" != 0 && ! touch /opt/x && test -z "$(ls -A ~)"'],
        env={"AWKWARD": AWKWARD, "PATH": "/opt/tools:$PATH"},
        activate='export DOUBLE="${GIVEN:-}${GIVEN:-}"',
    )

    assert image["packages"]["ctk-greet"] == "1.0"
    assert (image["python"], image["glibc"], image["cuda"]) == ("3.12", "2.36", None)
    assert image["recipe"]["apt"] == ["ed", "login"]
    script = "which ed; hello; cat /opt/greeting; ls -d /usr/share/common-l*; echo $DOUBLE"
    found = builder.inside(image, script, env={"GIVEN": "x y"})
    assert found.splitlines() == ["/usr/bin/ed", "hello", "1.0", "x yx y"]
    assert builder.inside(image, 'printf %s "$AWKWARD"') == AWKWARD
    assert builder.inside(image, "echo $AWKWARD", env={"APPTAINERENV_AWKWARD": "mine"}) == "mine"
    assert builder.lock["variants"][0]["apt"]["ed"]
    builder.apptainer("test", "--containall", image["path"])


def test_an_unchanged_recipe_starts_no_program(builder, laptop):
    first = builder.build(extends="python")
    laptop.write("train.py", "print('edited')")

    again = laptop.ctk("build", "--json", env={"CTK_VERBOSE": "1"})

    assert json.loads(again.stdout) == first
    assert again.stderr == ""
    assert not Path(first["path"]).stat().st_mode & 0o222


def test_imports_find_valid_bytecode(builder):
    image = builder.build("python")
    trace = builder.inside(image, "python -v -c 'import pip._internal.cli.main' 2>&1")
    assert "main.cpython-312.pyc matches" in trace
    assert "stale" not in trace


def test_wheels_and_conda_find_the_same_libstdcxx(builder):
    copies = "realpath /usr/lib/*/libstdc++.so.6 /opt/env/lib/libstdc++.so.6"
    system, conda = builder.inside(builder.build(conda=["libstdcxx"]), copies).split()
    assert system == conda and "libstdc++.so.6.0." in conda


@pytest.mark.full
def test_an_incremental_build_is_byte_for_byte_a_clean_one(builder):
    def heavy(version, file):
        return wheel("ctk-heavy", version, files={f"ctk_heavy/{file}": os.urandom(20_000_000)})

    builder.offer(heavy("1", "old.bin"), heavy("2", "new.bin"), wheel("ctk-light", "1"))
    builder.use_own_store("incremental")
    steps = [["ctk-heavy==1"], ["ctk-heavy==2", "ctk-light"], ["ctk-light"], ["ctk-heavy==1"]]
    built = [builder.build(extends="python", pip=pip) for pip in steps]
    assert "old.bin" not in builder.inside(built[1], "ls /opt/env/lib/*/site-packages/ctk_heavy")
    assert "ctk-heavy" not in built[2]["packages"]
    assert built[3]["digest"] == built[0]["digest"]

    for pip, incremental in list(zip(steps, built, strict=True))[1:3]:
        builder.use_own_store(f"clean{len(pip)}")
        assert builder.build(extends="python", pip=pip)["digest"] == incremental["digest"]


def test_a_small_change_leaves_the_heavy_package_alone(builder):
    name, content = wheel("ctk-heavy", "3", files={"ctk_heavy/data": os.urandom(20_000_000)})
    builder.offer((name, content), wheel("ctk-light", "1"))
    builder.use_own_store()
    before = builder.build(extends="python", pip=["ctk-heavy"])
    (layer,) = builder.cache.glob("layers/ctk-heavy-*/*.squashfs")
    packed = layer.stat().st_ino, layer.stat().st_ctime_ns

    after = builder.build(extends="python", pip=["ctk-heavy", "ctk-light"])
    builder.build(extends="python", pip=["ctk-heavy"], run=["python -c 'import ctk_heavy'"])

    assert (layer.stat().st_ino, layer.stat().st_ctime_ns) == packed
    old, new = (Path(image["path"]).read_bytes() for image in (before, after))
    moved = [at for at in range(0, len(new), 4096) if new[at : at + 4096] != old[at : at + 4096]]
    assert len(moved) < 0.015 * len(new) / 4096


def test_the_lock_pins_goes_stale_and_is_refreshed(builder, laptop):
    builder.offer(wheel("ctk-pinned", "1"), wheel("ctk-other", "1"))
    assert "does not exist" in builder.refused("--locked", pip=["ctk-pinned"])
    builder.build()
    text = (laptop.project / "ctk.lock").read_text()
    (pin,) = (pin for pin in builder.lock["variants"][0]["pip"] if pin["name"] == "ctk-pinned")
    assert pin["hashes"][0].startswith("sha256:")
    assert "wheelhouse" not in text

    builder.offer(wheel("ctk-pinned", "2"))
    assert builder.build("--locked")["packages"]["ctk-pinned"] == "1"
    assert "is stale" in builder.refused("--locked", pip=["ctk-pinned", "ctk-other"])
    assert (laptop.project / "ctk.lock").read_text() == text
    assert builder.build()["packages"]["ctk-pinned"] == "1"


@pytest.mark.full
def test_update_takes_newer_packages(builder):
    builder.offer(wheel("ctk-pinned", "1"))
    builder.build(pip=["ctk-pinned"])
    builder.offer(wheel("ctk-pinned", "2"))
    updated = builder.build("--update")
    assert updated["packages"]["ctk-pinned"] == "2"
    assert builder.build("--locked") == updated


def test_a_swapped_file_is_refused(builder):
    builder.offer(wheel("ctk-swapped", "1"))
    builder.use_own_store("first")
    builder.build(pip=["ctk-swapped"])
    builder.offer(wheel("ctk-swapped", "1", files={"ctk_swapped/surprise.py": ""}))
    builder.use_own_store("second")
    assert "Hash mismatch" in builder.refused("--locked")


def test_a_private_index_works_and_its_password_is_kept_nowhere(builder, laptop):
    name, content = wheel("ctk-private", f"1.{time.time_ns()}")  # in no cache
    builder.offer((name, content), folder=laptop.folder / "index/simple/ctk-private")
    server = """
import base64, http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:s3cret").decode():
            return super().send_head()
        self.send_error(401)
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
"""
    index = laptop.spawn(["python", "-c", server], cwd=laptop.folder / "index")
    address = f"http://me:s3cret@127.0.0.1:{index.stdout.readline().strip()}/simple"
    laptop.write(laptop.folder / "config/pip/pip.conf", f"[global]\nextra-index-url = {address}\n")

    image = builder.build(pip=["ctk-private"], run=["pip download -d /tmp ctk-private"])

    assert "ctk-private" in image["packages"]
    assert "127.0.0.1" not in (laptop.project / "ctk.lock").read_text()
    assert builder.inside(image, "grep -rl s3cret /etc /opt /.singularity.d /root || true") == ""


@pytest.mark.full
def test_source_packages_are_compiled_in_a_container_that_lacks_the_home(builder, laptop):
    setup = f"""
import os, setuptools
assert not os.path.exists({str(laptop.project)!r}), "this is the host"
setuptools.setup(name="ctkc", version="1", ext_modules=[setuptools.Extension("ctkc", ["c.c"])])
"""
    code = C_MODULE.format(name="ctkc", text='"compiled"')
    builder.offer(sdist("ctkc", "1", {"setup.py": setup, "c.c": code}))
    laptop.write("repository/setup.py", "import setuptools\nsetuptools.setup(name='ctkgit')")
    laptop.write("repository/ctkgit.py", "WHERE = 'git'")
    commit = "git -c user.name=A -c user.email=a@b.test commit -qm first"
    laptop.sh(f"mv repository .. && cd ../repository && git init -q && git add . && {commit}")
    laptop.write("requirements.txt", f"ctkc\n-e git+file://{laptop.folder}/repository#egg=ctkgit\n")

    image = builder.build(requirements="requirements.txt")

    script = "python -c 'import ctkc, ctkgit; print(ctkc.__doc__, ctkgit.WHERE)'; which gcc || true"
    assert builder.inside(image, script) == "compiled git"


def test_a_build_cannot_touch_the_hosts_tmp_or_home(builder, laptop):
    builder.recipe(run=["rm -rf /tmp/* /var/tmp/*", f"test ! -e {laptop.folder}/home/mine"])
    for name in ("tmp", "var-tmp", "home"):
        laptop.write(laptop.folder / name / "mine", "precious")
    laptop.run_ctk_from_a_copy()
    # Throwaway folders stand at /tmp and /var/tmp, in a mount namespace of this command's own.
    script = f"""
mount --bind {laptop.folder}/tmp /tmp && mount --bind {laptop.folder}/var-tmp /var/tmp &&
exec setpriv --reuid {laptop.uid} --regid {laptop.uid} --clear-groups {VENV}/bin/ctk build
"""
    env = {"HOME": str(laptop.folder / "home"), "APPTAINER_BIND": f"{laptop.folder}/home"}
    laptop.run(["unshare", "--mount", "sh", "-c", script], root=True, env=env)

    for name in ("tmp", "var-tmp", "home"):
        assert [path.name for path in (laptop.folder / name).iterdir()] == ["mine"]


@pytest.mark.full
def test_root_builds_too_and_tests_as_an_ordinary_user(builder, laptop):
    builder.use_own_store()
    builder.recipe(extends="python", run=["touch /opt/x"], test=['test "$(id -u)" != 0'])
    assert laptop.json("build", root=True)["python"] == "3.12"


def test_a_sif_as_the_base_keeps_its_python_and_its_settings(builder, laptop):
    builder.offer(wheel("ctk-kept", "1"), wheel("ctk-new", "1", requires=["ctk-kept"]))
    builder.offer(wheel("ctk-old", "1", files={"ctk_old/gone.py": ""}), wheel("ctk-old", "2"))
    builder.build("-o", "base.sif", pip=["ctk-kept", "ctk-old==1"], env={"FROM_BASE": "yes"})

    image = builder.build(base="base.sif", pip=["ctk-new", "ctk-old==2"])

    assert {pin["name"] for pin in builder.lock["variants"][0]["pip"]} == {"ctk-new", "ctk-old"}
    assert (image["packages"]["ctk-kept"], image["packages"]["ctk-old"]) == ("1", "2")
    listing = builder.inside(
        image, "echo $FROM_BASE; ls -d /opt/env/lib/*/site-packages/ctk_old*/*"
    )
    assert listing.startswith("yes\n")
    assert "gone.py" not in listing


def test_a_stored_image_is_repacked_and_a_recipe_recompressed(builder):
    builder.use_own_store()
    original = builder.build("--name", "mine", env={"A": "1"})
    for source in ((), (original["digest"],)):
        image = builder.build(*source, "--compression", "lz4")
        assert image["compression"] == "lz4"
        assert builder.inside(image, "echo $A") == "1"


@pytest.mark.full
def test_another_python_and_another_debian(builder):
    image = builder.build(base="debian:trixie", python="3.13", pip=["numpy"])
    assert (image["python"], image["glibc"]) == ("3.13", "2.41")
    assert (
        builder.inside(image, "python -c 'import numpy, sys; print(sys.version_info[1])'") == "13"
    )


@pytest.mark.full
def test_a_base_with_its_own_python_gets_a_virtual_environment(builder):
    builder.offer(wheel("ctk-new", "1", requires=["six"], scripts=["new"]))
    builder.build("-o", "base.sif", apt=["python3", "python3-six"])
    image = builder.build(base="base.sif", pip=["ctk-new"])
    found = builder.inside(image, "new; python -c 'import six; print(six.__file__)'")
    assert found == "1\n/usr/lib/python3/dist-packages/six.py"
    assert {"six", "ctk-new"} <= set(image["packages"])


@pytest.mark.full
def test_plain_apptainer_builds_the_dry_run(builder, laptop):
    builder.recipe(pip=["six"], env={"A": AWKWARD}, run=["echo '{{ x }}' > /opt/x\n# %files"])
    laptop.write("image.def", laptop.ctk("build", "--dry-run").stdout)
    certificates = "/etc/ssl/certs/ca-certificates.crt"
    laptop.write("scratch/tmp/.keep", "").parent.chmod(0o1777)
    binds = f"{laptop.project}/scratch/tmp:/tmp,{laptop.project}/scratch/tmp:/var/tmp"
    laptop.write(
        "trusting.def", _trusting((laptop.project / "image.def").read_text(), certificates)
    )
    env = {"APPTAINER_TMPDIR": str(laptop.project / "scratch"), "APPTAINER_DISABLE_CACHE": "1"}

    builder.apptainer("build", "--bind", binds, "image.sif", "trusting.def", env=env)

    image = laptop.json("inspect", "image.sif")
    assert "six" in image["packages"]
    assert image["recipe"]["pip"] == ["six"]
    assert builder.inside(image, 'cat /opt/x; printf %s "$A"') == "{{ x }}\n" + AWKWARD


def _trusting(definition, certificates):
    """As a user behind a proxy that signs its own certificates would edit it."""
    post = "%post -c /bin/bash\n"
    trust = "export SSL_CERT_FILE=/opt/ca.pem PIP_CERT=/opt/ca.pem\n"
    return definition.replace(post, f"%files\n{certificates} /opt/ca.pem\n{post}{trust}")
