import pytest

from ctk import UsageError
from ctk.jobs import environment


def read(tmp_path, text):
    (tmp_path / "train.env").write_text(text)
    return environment.read_env_file(tmp_path / "train.env")


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$HOME ${HOME:-x} `id`", "$HOME ${HOME:-x} `id`"),
        ('"${HOME}"', "${HOME}"),
        (r'"C:\temp\bin"', r"C:\temp\bin"),
        (r'"ends in \\"', "ends in \\"),
        (r'"a\nb \"c\" \\n"', 'a\nb "c" \\n'),
        (r"'pa\\ss\n'", r"pa\\ss\n"),
        (r"'C:\data\'", "C:\\data\\"),
        (r"a\"b\n", r"a\"b\n"),
        (" # only a comment", ""),
        ("#fff", "#fff"),
        ('x="y"', 'x="y"'),
    ],
)
def test_a_value_arrives_as_it_was_written(tmp_path, written, value):
    assert read(tmp_path, f"A={written}\nB='next'\n") == {"A": value, "B": "next"}


@pytest.mark.parametrize(
    "line", ["hunter2", "B='hunter2", 'B="a" hunter2', "hunter2-key=1", "=hunter2", "B: hunter2"]
)
def test_a_bad_line_is_named_after_blank_lines_and_never_shown(tmp_path, line):
    with pytest.raises(UsageError, match=r"train\.env, line 6:") as error:
        read(tmp_path, f'A="two\nlines"\n# note\n\n  \n{line}\nC=3\n')
    assert "hunter2" not in str(error.value)


def test_a_value_may_hold_any_number_of_spaces(tmp_path):
    value = "a" + " " * 900_000 + "b#"
    assert read(tmp_path, f"A={value}") == {"A": value}
