"""Trainings that several tests use: a tiny one, and the PyTorch example."""

import pytest

from support.jobs import PYTORCH, copy_example, finish, reports

# Each rank has one point of a line, whose slope of 3 takes them all.
FIT_A_LINE = """
    import json, os, torch
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.full((1, 1), torch.distributed.get_rank() / 4)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()
        optimizer.step()
    with open(f"/outputs/{os.environ['RANK']}.json", "w") as file:
        json.dump([os.uname().nodename, model.module.weight.item()], file)
    torch.distributed.destroy_process_group()
"""


def prepare_digits(user):
    """Set the example up, and return the options that give a run its dataset."""
    user.write("ctk.toml", PYTORCH)
    copy_example(user, "pytorch")
    user.ctk("fetch", finish(user, "--cluster", "local", "prepare.py")["id"], "-o", "data")
    return ("--data", "digits=local:data/outputs")


def assert_same_weights(user, run, reference, *, tolerance):
    (found,), (expected,) = (reports(user, each, "weights.json") for each in (run, reference))
    assert found.keys() == expected.keys() and len(found) == 4
    for name in expected:
        assert _flat(found[name]) == pytest.approx(_flat(expected[name]), abs=tolerance, rel=0)


def _flat(tensor):
    return [value for row in tensor for value in row] if isinstance(tensor[0], list) else tensor
