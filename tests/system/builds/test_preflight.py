"""The check before the queue, in real images."""

import subprocess
import sysconfig

import pytest
from support import wheels
from support.jobs import add_cluster, finish

PYPROJECT = """
[project]
name = "tinylab"
version = "0.1"
dependencies = ["six"]

[project.optional-dependencies]
training = ["tqdm"]
"""


def refusal(user, *arguments):
    result = user.ctk("run", *arguments, check=False)
    assert result.returncode == 1 and "the job would fail as it" in result.stderr, result.stderr
    return result.stderr


def test_the_lines_that_a_refusal_gives_make_the_job_run(laptop):
    laptop.write("pyproject.toml", PYPROJECT)
    laptop.write("fit.py", "import tqdm\nfrom lab.data import ROWS\nprint('rows', ROWS)")
    laptop.write("lab/__init__.py", "")
    laptop.write("lab/data/__init__.py", "ROWS = 3")
    laptop.write(".gitignore", "data/\n")
    laptop.sh("git init --quiet")

    said = refusal(laptop, "fit.py")

    assert "tqdm, which is in the extra 'training'" in said and 'extras = ["training"]' in said
    assert ".gitignore, line 1, ignores 'data/'" in said and ".gitignore: !/lab/data/" in said
    assert "rows" not in said
    laptop.ctk("init")
    laptop.sh("""sed -i '/^.image.$/a extras = ["training"]' ctk.toml""")
    laptop.write(".gitignore", "data/\n!/lab/data/\n")
    assert "rows 3" in finish(laptop, "fit.py")["log"]


@pytest.mark.full
def test_a_missing_library_and_a_missing_symbol(laptop, tmp_path):
    def compiled(source, *flags):
        words = ["gcc", "-shared", "-fPIC", "-o", "out.so", "-xc", "-", "-xnone", *flags]
        subprocess.run(words, input=source, text=True, cwd=tmp_path, check=True)
        return (tmp_path / "out.so").read_bytes()

    (tmp_path / "stub.so").write_bytes(compiled("int f(){}", "-Wl,-soname,libsndfile.so.1"))
    files = {
        "native/sound.so": compiled("int f(); int g(){return f();}", "stub.so"),
        "native/ops.so": compiled("extern int _ZN3c101xE; int g(){return _ZN3c101xE;}"),
    }
    platform = sysconfig.get_platform().replace("-", "_")
    name, content = wheels.wheel("native", "1.0", files=files, tag=f"py3-none-{platform}")
    laptop.write(name, content)
    laptop.write("ctk.toml", f'[image]\nextends = "python"\npip = ["./{name}"]')
    laptop.write("fit.py", "import native.sound\nimport native.ops")

    said = refusal(laptop, "fit.py")

    assert "needs the library libsndfile.so.1" in said and 'apt = ["libsndfile1"]' in said
    assert "imports native.ops, which fails because it was compiled for another version" in said
    assert "libsndfile1" in finish(laptop, "--force", "fit.py", state="failed")["next_step"]


@pytest.mark.full
@pytest.mark.second_site
def test_an_image_that_only_the_cluster_has_is_checked_on_its_login_node(second_user, second_root):
    add_cluster(second_user, "--root", second_root, "--account", "suite", host="second")
    second_user.write("ctk.toml", '[image]\nextends = "python"\npip = ["six"]')
    second_user.write("fit.py", "from six import seven\nimport yaml")

    said = refusal(second_user, "fit.py")

    assert "imports seven from six, which six 1." in said and '["six", "pyyaml"]' in said
    again = second_user.ctk("--verbose", "run", "fit.py", check=False).stderr
    assert "imports yaml" in again and "run_probe.sh" not in again
