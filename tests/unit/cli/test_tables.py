"""Tables of metrics stay readable, whatever they hold and however narrow the terminal is."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from ctk.cli import tables
from ctk.cli.tables import Need, TextColumn
from ctk.runs.state.metrics import flatten


@pytest.mark.parametrize(
    ("value", "cell"),
    [
        (0.123456789, "0.1235"),
        (0.5, "0.5"),
        (0.99996, "1.000"),
        (-3.14159e-7, "-3.142e-07"),
        (1234.56, "1235"),
        (123456.7, "123457"),
        (1e30, "1e+30"),
        (123456789012, "123456789012"),
        (True, "true"),
        (None, "-"),
        ([0.123456, None], "[0.1235, null]"),
        (list(range(500)), "[0, 1, … 500 in all]"),
        ("a\tb\nc\x1b", "a b c\\x1b"),
        ("模" * 50, "模" * 9 + "…" + "模" * 10),
    ],
)
def test_a_metrics_cell(value, cell):
    assert tables.metric_cell(value) == cell


def test_flattening_loses_no_value():
    nested = {"val.loss": 1, "val": {"loss": 2, "top": {"1": 3}}, "none": {}}
    assert flatten(nested) == {"val.loss": 1, "val.loss#2": 2, "val.top.1": 3, "none": {}}


def test_wide_characters_keep_the_columns_aligned(capsys):
    names = TextColumn.of("名前", ["模型模型", "e\u0301", "🚀", "plain"])
    tables.print_fitted([names, TextColumn.of("x", "1234")], None)

    assert {cell_len(line) for line in capsys.readouterr().out.splitlines()} == {11}


def test_a_narrow_terminal_gets_what_is_needed_most_and_what_differs(capsys):
    arguments = [f"train.py --config configs/a-long-name.yaml --lr {lr}" for lr in (1, 2)]
    columns = [
        *(TextColumn.of(f"metric{number}", "12") for number in range(30)),
        TextColumn.of("sorted_by", "12", Need.ALWAYS),
        TextColumn.of("arguments", arguments, Need.HIGH),
    ]

    tables.print_fitted(columns, 50)

    header, first, _, note = capsys.readouterr().out.splitlines()
    assert header.split() == ["METRIC0", "SORTED_BY", "ARGUMENTS"] and first.endswith("… --lr 1")
    assert note.startswith("No room for metric1, metric2,") and "and 23 more" in note


@given(st.lists(st.text("a 模\n", max_size=70), min_size=2, max_size=9), st.integers(10, 120))
def test_no_row_is_wider_than_the_terminal(texts, width):
    columns = [TextColumn.of(text, texts) for text in texts]

    shown = tables._fitted(columns, width).values()

    assert sum(column.width + 2 for column in shown) - 2 <= width
