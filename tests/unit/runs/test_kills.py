"""ctk is killed at each of its steps, and checked against a model of the queue."""

import itertools

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from support.killed import AFTER_SBATCH
from support.marks import only_in_full
from support.queue_model import WORST_SEQUENCES, Model
from support.sim_world import SimWorld

LAPTOPS = st.sampled_from("AB")
FATAL_STEPS = st.sampled_from([0, 0, 0, 0, AFTER_SBATCH, AFTER_SBATCH, *range(1, 15)])
ENDED = [("run",), ("finish",)]


@pytest.fixture
def new_model(sim, tmp_path):
    return lambda: Model(SimWorld(sim, tmp_path / "laptops"))


@pytest.mark.parametrize(("examples", "steps"), [(2, 15), *only_in_full((60, 30))])
def test_any_sequence_of_killed_commands(new_model, examples, steps):
    class Commands(RuleBasedStateMachine):
        @initialize(step=FATAL_STEPS)
        def start(self, step):
            self.model = new_model()
            self.model.run(step)

        @rule(step=FATAL_STEPS, edits=st.booleans())
        def run(self, step, edits):
            if edits:
                self.model.edit()
            self.model.run(step)

        @rule(
            command=st.sampled_from(["resume", "resume", "cancel", "fetch", "gc", "status"]),
            laptop=LAPTOPS,
            step=FATAL_STEPS,
            jobs_end_first=st.booleans(),
        )
        def other(self, command, laptop, step, jobs_end_first):
            if jobs_end_first:
                self.model.finish()
            getattr(self.model, command)(laptop, step)

        @invariant()
        def nothing_is_lost(self):
            self.model.check_results()

        def teardown(self):
            for laptop in "AB" if hasattr(self, "model") else "":
                self.model.status(laptop)

    # Each command takes too long for shrinking, and the steps are printed in any case.
    quick = settings(max_examples=examples, stateful_step_count=steps, phases=[Phase.generate])
    run_state_machine_as_test(Commands, settings=quick)


@pytest.mark.parametrize(
    ("before", "command"),
    [
        ([], ("run",)),
        *only_in_full(
            (ENDED, ("resume", "A")),
            (ENDED, ("resume", "B")),
            (ENDED, ("status", "B")),
            (ENDED, ("fetch", "A")),
            ([("run",)], ("cancel", "A")),
            ([*ENDED, ("fetch", "A")], ("gc", "A")),
        ),
    ],
)
def test_a_command_that_is_killed_at_each_step_and_repeated(new_model, before, command):
    name, *arguments = command
    for step in itertools.count(1):
        model = new_model()
        model.play(before)
        if not getattr(model, name)(*arguments, step):
            break
        model.play([("edit",), command, ("status", "A")])
    assert step > 4


@pytest.mark.parametrize("sequence", WORST_SEQUENCES.values(), ids=list(WORST_SEQUENCES))
def test_the_worst_sequences(new_model, sequence):
    new_model().play(sequence)
