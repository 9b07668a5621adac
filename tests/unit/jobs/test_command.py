import pytest

import ctk


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.py", "print(1)".encode("utf-16"), r"a\.py is not UTF-8 text"),
        ("a.sh", "echo 1".encode("utf-16-le"), r"a\.sh is not UTF-8 text"),
        ("a.py", b"a = 1\nb = 2\0\n", r"a\.py, line 2: .* NUL"),
    ],
)
def test_a_script_that_no_interpreter_reads_is_refused(project, name, content, message):
    (project / name).write_bytes(content)
    with pytest.raises(ctk.UsageError, match=message):
        ctk.dry_run(name, cluster="local")


@pytest.mark.parametrize("name", ["loop/a.py", "../loop/a.py"])
def test_a_path_through_a_loop_of_links_is_no_file(project, name):
    for folder in (project, project.parent):
        (folder / "loop").symlink_to("loop")
    with pytest.raises(ctk.UsageError, match="there is no file"):
        ctk.dry_run(name, cluster="local")


def test_a_module_that_cannot_be_parsed_does_not_hide_the_others(project):
    (project / "long.py").write_text("a = " + "1+" * 100_000 + "1")
    (project / "main.py").write_text(f"import long, {'a' * 300}, train")
    assert "launcher=torchrun" in ctk.dry_run("main.py", cluster="local", procs=2)
