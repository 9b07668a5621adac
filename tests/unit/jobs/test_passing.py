import os

import pytest

import ctk
from ctk.jobs import environment, passing

LONGEST = passing.MAX_STRING_BYTES


def dry_run(*arguments, **options):
    return ctk.dry_run("train.py", *arguments, cluster="local", **options)


def test_the_longest_argument_and_value_are_taken(project):
    script = dry_run("a" * LONGEST, env={"A": "b" * (LONGEST - 2)})
    assert "a" * LONGEST in script and "A=" + "b" * (LONGEST - 2) in script


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["a" * (LONGEST + 1)], {}, r"argument 'a+\.\.\.' is longer than 131,000 bytes"),
        (["é" * 70_000], {}, "longer than"),
        (["$" * 70_000], {}, "longer than"),
        (["caf\udce9"], {}, r"argument 'caf\\udce9' is not UTF-8"),
        ([], {"env": {"A": "b" * LONGEST}}, "the value of A is longer"),
        (["{a}{a}"], {"sweep": {"a": ["1", "b" * 70_000]}}, "longer than"),
        (["a" * 100_000] * 5, {"env": dict.fromkeys("ABCD", "b" * 100_000)}, "together"),
        (["<" * 80_000] * 2, {}, "take 960.1 kB together"),
    ],
    ids=range(8),
)
def test_what_cannot_be_passed_on_is_refused(project, arguments, options, message):
    with pytest.raises(ctk.UsageError, match=message):
        dry_run(*arguments, **options)


def test_a_long_command_is_not_multiplied_by_a_large_sweep(project, monkeypatch):
    monkeypatch.setattr(passing, "MAX_SWEEP_BYTES", 100_000)
    with pytest.raises(ctk.UsageError, match="commands of this sweep"):
        dry_run("a" * 1000, sweep={"seed": list(range(100))})


@pytest.mark.parametrize(
    ("value", "message"),
    [(b"hunter2\xe9", "is not UTF-8"), (b"hunter2" * 20_000, "is longer than")],
    ids=["bytes", "long"],
)
def test_a_bad_secret_is_named_and_never_shown(monkeypatch, value, message):
    monkeypatch.setenv("TOKEN", os.fsdecode(value))
    with pytest.raises(ctk.UsageError, match=f"the value of TOKEN {message}") as error:
        environment.read_secrets(["TOKEN"])
    assert "hunter2" not in str(error.value)


def test_a_secret_that_was_given_with_its_value_is_not_shown():
    with pytest.raises(ctk.UsageError, match="takes the name alone") as error:
        environment.read_secrets(["TOKEN=hunter2"])
    assert "hunter2" not in str(error.value)


def test_secrets_count_towards_the_total(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "a" * 120_000)
    arguments = ["a" * 100_000] * 8
    assert dry_run(*arguments)
    with pytest.raises(ctk.UsageError, match="together"):
        dry_run(*arguments, secret="TOKEN")
