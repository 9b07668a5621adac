"""Lightning's own handling of Slurm, with scripts that know nothing of ctk."""

import re

import pexpect
import pytest
from support import VENV
from support.jobs import LIBRARIES, PYTORCH, TWO_NODES, log_of, wait, wait_for_output, write_script
from support.marks import only_in_full

IMAGES = {
    "current": LIBRARIES,
    "2.0": PYTORCH.replace("pip = [", 'pip = ["pytorch-lightning==2.0.*", "setuptools<80", '),
}
FIT = """
    import os, sys, time, torch
    import pytorch_lightning as pl

    class Line(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
        def on_train_start(self):
            print(f"rank {self.global_rank} of {self.trainer.world_size} starts at step {self.global_step}")
            self.trainer.should_stop = self.global_step > 0 or "--briefly" in sys.argv
        def training_step(self, batch):
            if self.global_step == 2:
                print("training")
                # Lightning saves inside its signal handler, and hangs if the ranks are in different steps.
                while not (self.trainer.should_stop or self.trainer.received_sigterm):
                    time.sleep(0.2)
            time.sleep(0.2)
            return self.layer(batch).sum()
        def on_save_checkpoint(self, checkpoint):
            self.print("saving step", checkpoint["global_step"])
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    pl.Trainer(
        accelerator="cpu", num_nodes=int(sys.argv[1]), devices=int(sys.argv[2]), max_steps=10_000,
        logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False,
    ).fit(Line(), torch.utils.data.DataLoader(torch.ones(100_000, 1)))
"""


@pytest.mark.parametrize(
    ("version", "nodes"), [("current", 2), *only_in_full(("current", 1), ("2.0", 1), ("2.0", 2))]
)
def test_the_next_attempt_continues_at_the_saved_step(user, cluster, version, nodes):
    user.write("ctk.toml", IMAGES[version])
    write_script(user, FIT)

    limit = ("--time", "20", "--warn", "10m", "--requeue", "1")
    run = user.json("run", *(TWO_NODES if nodes == 2 else ()), *limit, "job.py", nodes, 1)
    wait_for_output(cluster, run, "training\n", count=nodes)
    cluster.login.path(run["folder"]).joinpath("attempts/1/preempted").touch()  # brings the warning
    ended = wait(user, run)

    first, second = (log_of(user, run, "--attempt", attempt) for attempt in (1, 2))
    (saved,) = re.findall(r"saving step (\d+)", first)
    assert int(saved) >= 2
    assert sorted(re.findall(r"rank \d of \d starts at step \d+", second)) == [
        f"rank {rank} of {nodes} starts at step {saved}" for rank in range(nodes)
    ]
    assert [attempt["exit_code"] for attempt in ended["history"]] == [75, 0]
    assert "Traceback" not in first + second


@pytest.mark.full
@pytest.mark.parametrize("version", IMAGES)
def test_lightning_starts_its_own_processes_in_a_shell(user, version):
    user.write("ctk.toml", IMAGES[version])
    write_script(user, FIT)
    options = ("--gpus", "2", "--env", "PS1=ready> ")
    program, *words = user.argv(VENV / "bin/ctk", "shell", *options, env={"TERM": "xterm"})

    with pexpect.spawn(program, words, encoding="utf-8", timeout=300) as terminal:
        terminal.expect("ready> |Apptainer> ")
        terminal.sendline("python job.py 1 2 --briefly; exit")
        terminal.expect(pexpect.EOF)

    assert "rank 1 of 2 starts at step 0" in terminal.before
    assert terminal.exitstatus == 0, terminal.before
