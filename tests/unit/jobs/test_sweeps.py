import pytest

from ctk import UsageError
from ctk.jobs import sweeps
from ctk.jobs.options import RunOptions

ROWS = [{"lr": "1e-4", "seed": "007"}, {"lr": "0.10", "seed": "a, b"}]


@pytest.mark.parametrize(
    "content",
    [
        b'lr,seed\n1e-4,007\n0.10,"a, b"',
        b'\n lr , seed ,\n\n1e-4 , 007,\n,,\n0.10, "a, b",\n',
        "\ufefflr;seed\r\n1e-4;007\r\n0.10;a, b\r\n".encode(),
        b"sep=;\n--lr;--seed\n1e-4;007\n0.10;a, b\n",
        "lr\tseed\r\n1e-4\t007\r\n0.10\ta, b\r\n".encode("utf-16"),
        b'{"lr": 1e-4, "seed": "007"}\r\n\r\n{"lr": 0.10, "seed": "a, b"}',
    ],
)
def test_values_stay_as_typed_however_the_file_was_saved(tmp_path, content):
    (tmp_path / "rows").write_bytes(content)
    assert sweeps.read_sweep_file(tmp_path / "rows") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr;seed\n0,1;1", r"line 2: '0,1' may be a number with a decimal comma"),
        ("lr,seed\n0,1,1", "line 2: this row's values do not line up"),
        ("lr,seed\n\n1", "line 3: this row's values do not line up"),
        ("My sweep\nlr,seed\n1,2", "line 1: 'My sweep' cannot name a parameter"),
        ("0.1,1\n0.2,2", "line 1: '0.1' cannot name"),
        ("lr,lr\n1,2", "two columns are called 'lr'"),
        ("lr,seed\n", "has no rows"),
        ('{"a": 1}\n[1]', "line 2: this is not a JSON object"),
        ('{"a": [1]}', "a value is a list"),
        ('{"a": 1}\n{"a": "\\ud83d"}', "line 2: .* half of a surrogate pair"),
        ('{"a": "caf\\udce9"}', "line 1: .* would not reach the script unchanged"),
    ],
)
def test_an_ambiguous_file_names_the_line(tmp_path, text, message):
    (tmp_path / "rows").write_text(text)
    with pytest.raises(UsageError, match=message):
        sweeps.read_sweep_file(tmp_path / "rows")


def test_a_parameter_fills_its_slot_or_is_appended():
    parameters = {"lr": "{seed}", "seed": "1", "unset": ""}
    assert sweeps.apply(["a", "lr={lr}", "{x}"], parameters) == [
        "a",
        "lr={seed}",
        "{x}",
        "--seed",
        "1",
    ]


def test_a_huge_sweep_is_refused_before_it_is_made():
    grid = {f"key{number}": "1,2,3,4,5,6,7,8,9" for number in range(30)}
    with pytest.raises(UsageError, match="more than 100,000 tasks"):
        sweeps.tasks(RunOptions(sweep=grid))
    with pytest.raises(UsageError, match="more than 100,000 tasks"):
        sweeps.tasks(RunOptions(array="0-999999999"))


def test_a_very_wide_file_gives_every_argument(tmp_path):
    keys = [f"k{number}" for number in range(30_000)]
    (tmp_path / "rows").write_text(",".join(keys) + "\n" + ",".join(keys).upper())
    (row,) = sweeps.read_sweep_file(tmp_path / "rows")
    words = sweeps.apply([f"{{{key}}}" for key in keys[1:]], row)
    assert words == [*map(str.upper, keys[1:]), "--k0", "K0"]


def test_a_sweep_with_too_many_values_is_refused_before_it_is_made():
    grid = {f"key{number}": "1" for number in range(30)} | {"seed": list(range(100_000))}
    with pytest.raises(UsageError, match="more than 2,000,000 values"):
        sweeps.tasks(RunOptions(sweep=grid))


def test_a_whole_surrogate_pair_is_its_character(tmp_path):
    (tmp_path / "rows").write_text(r'{"a": "\ud83d\ude00"}' + '\n{"b": true, "a": null}')
    assert sweeps.read_sweep_file(tmp_path / "rows") == [{"a": "😀"}, {"b": "true", "a": ""}]
