import pytest

from ctk import CtkError, UsageError
from ctk.common import userfiles
from ctk.common.project import Project

CONFIG = '[run]\n\nname = "café"  \ngpus = 4\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_editors_file_reads_the_same(project, encoding, newline):
    (project / "ctk.toml").write_bytes(CONFIG.replace("\n", newline).encode(encoding))
    assert Project.find().config.run == {"name": "café", "gpus": 4}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CONFIG.encode("cp1252"), "ctk.toml, line 3: this is not UTF-8"),
        (CONFIG.replace("\n", "\r").encode("cp1252"), "line 3: this is not UTF-8"),
        ("Ċ\r\n\ud800x".encode("utf-16", "surrogatepass"), "line 2: this is not UTF-8"),
        ("[run]\nname = “x”\n".encode(), "(?s)line 2.*curly quotes"),
        (b"[rnu]\n", "unknown key 'rnu'.\nDid you mean 'run'"),
        (b"format = 2\n", "Upgrade ctk"),
        (b"[run]\n" + "gpus = 1".encode("utf-16-le"), "line 2: this is not UTF-8"),
        (b"[run]\nenv = " + b"[" * 300 + b"]" * 300, "nests more than 100 deep"),
        (b"[run]\nenv = " + b"[" * 5000, "nests more than 100 deep"),
        (b"[run]\ngpus = 0x" + b"f" * 5000, "a number that is too long"),
        (b"".join(b"[clusters.c%d]\n" % number for number in range(101)), "at most 100 items"),
    ],
    ids=range(11),
)
def test_a_bad_file_is_named_with_its_cause(project, content, message):
    (project / "ctk.toml").write_bytes(content)
    with pytest.raises(CtkError, match=message):
        Project.find()


def test_a_huge_file_is_refused(project):
    with (project / "ctk.toml").open("wb") as file:
        file.truncate(100 * userfiles.MAX_FILE_BYTES)
    with pytest.raises(UsageError, match=r"larger than 1\.0 MB"):
        Project.find()


def test_the_root_is_found_from_below_but_never_in_the_home_folder(project, monkeypatch):
    (project / "a/b").mkdir(parents=True)
    (project / "ctk.toml").touch()
    (project / "a/requirements.txt").touch()
    assert Project.find(project / "a/b").root == project

    (project / "a/requirements.txt").unlink()
    monkeypatch.setenv("HOME", str(project))
    assert Project.find(project / "a/b").root == project / "a/b"
