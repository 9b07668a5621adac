"""check_gpu.py SECONDS

Runs as each rank of `ctk doctor --gpu`. It prints `doctor:` and a JSON object when a stage begins,
and again when the stage ends. A stage that takes longer than SECONDS ends the process.

This runs in the user's image, so it has to work with Python 3.6.
"""

import faulthandler
import hashlib
import importlib
import importlib.util
import json
import os
import re
import socket
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

RANK = int(os.environ.get("RANK", "0"))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", "0"))
NODE = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
OUTPUTS = Path(os.environ.get("CTK_OUTPUT_DIR", "/outputs"))
SECONDS_FOR_A_STAGE = float(sys.argv[1])

# Of 4 bytes each. A small message would measure the latency, and not the bandwidth.
NUMBERS_ON_GPU, NUMBERS_ON_CPU = 1 << 26, 1 << 21
PERIOD = 256  # the numbers count up to this, so that a float holds each of their sums exactly
SECONDS_TO_MEASURE, MOST_ROUNDS = 2, 20
LONGEST_ERROR = 600  # a report has to fit in one write to a pipe


def report(name: str, state: str, facts: Any) -> None:
    line = json.dumps(dict(facts, stage=name, state=state, rank=RANK, node=NODE))
    sys.stdout.write("doctor:" + line + "\n")  # in one piece, among the other ranks' lines
    sys.stdout.flush()


@contextmanager
def stage(name: str, *, seconds: float = SECONDS_FOR_A_STAGE, is_fatal: bool = True) -> Any:
    """Yield a dict for the stage's facts."""
    facts: Any = {}
    report(name, "begun", {"seconds": seconds})
    # This timer needs no interpreter lock, which a call that hangs in CUDA or NCCL may hold.
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        yield facts
    except Exception as error:
        facts["error"] = f"{type(error).__name__}: {error}"[:LONGEST_ERROR]
        report(name, "failed", facts)
        if is_fatal:
            raise
    else:
        report(name, "done", facts)
    finally:
        faulthandler.cancel_dump_traceback_later()


def read(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""


def check_node() -> None:
    with stage("node", is_fatal=False) as facts:
        ports = Path("/sys/class/infiniband").glob("*/ports/*")
        facts["infiniband"] = sorted(
            {
                port.parents[1].name
                for port in ports
                if "ACTIVE" in read(port / "state") and "InfiniBand" in read(port / "link_layer")
            }
        )
        driver = re.search(r"\s(\d+\.[\d.]+)\s", read(Path("/proc/driver/nvidia/version")))
        facts["driver"] = driver and driver.group(1)
    with stage("staged file", is_fatal=False) as facts:
        staged = Path(os.environ["CTK_DATA_DOCTOR"]).read_bytes()
        facts["sha256"] = hashlib.sha256(staged).hexdigest()
    proof = os.environ["CTK_RUN_ID"] + " " + NODE + "\n"
    with stage("outputs", is_fatal=False):
        (OUTPUTS / f"output.{NODE}.txt").write_text(proof)
    with stage("kept file", is_fatal=False):
        Path(os.environ["SLURM_TMPDIR"], f"kept.{NODE}.txt").write_text(proof)


class Torch:
    def __init__(self, torch: Any) -> None:
        self.torch, self.device, self.on_gpu = torch, torch.device("cpu"), False
        self.ranks = int(os.environ.get("WORLD_SIZE", "1"))

    def find_gpus(self) -> Any:
        cuda = self.torch.cuda
        cuda.init()  # which says why there is no GPU, where device_count() would only return 0
        cuda.set_device(LOCAL_RANK)
        self.device, self.on_gpu = self.torch.device("cuda", LOCAL_RANK), True
        return [cuda.get_device_name(LOCAL_RANK)]

    def compute(self) -> bool:
        """Use cuBLAS and cuDNN, each of which may lack the code for a GPU."""
        ones = self.torch.ones(64, 64, device=self.device)
        images = ones.reshape(8, 8, 8, 8)
        filtered = self.torch.nn.functional.conv2d(images, images[:, :, :3, :3].contiguous())
        return bool((ones @ ones).sum().item() == 64**3 and abs(filtered.mean().item() - 72) < 1)

    def meet(self) -> str:
        backend = "nccl" if self.on_gpu else "gloo"
        if "RANK" in os.environ:
            self.torch.distributed.init_process_group(backend)
        else:
            store = self.torch.distributed.HashStore()
            self.torch.distributed.init_process_group(backend, store=store, rank=0, world_size=1)
        return backend

    def sum_is_right(self, count: int) -> bool:
        pattern = self.torch.arange(PERIOD, device=self.device).float().repeat(count // PERIOD)
        self.numbers = pattern * (RANK + 1)
        self.torch.distributed.all_reduce(self.numbers)
        is_right = self.torch.equal(self.numbers, pattern * sum(range(self.ranks + 1)))
        self.numbers.zero_()  # or the later sums would overflow
        return bool(is_right)

    def repeat(self, rounds: int) -> None:
        for _ in range(rounds):
            self.torch.distributed.all_reduce(self.numbers)
        self.numbers[0].item()  # a GPU has finished only when its result can be read

    def agree_on(self, rounds: int) -> int:
        proposal = self.torch.tensor([rounds], device=self.device)
        self.torch.distributed.all_reduce(proposal, self.torch.distributed.ReduceOp.MIN)
        return int(proposal.item())

    def leave(self) -> None:
        self.torch.distributed.destroy_process_group()


class OneProcess:
    """A framework that drives all of a node's GPUs from one process."""

    def agree_on(self, rounds: int) -> int:
        return rounds

    def leave(self) -> None:
        pass


class Jax(OneProcess):
    def __init__(self, jax: Any) -> None:
        self.jax, self.on_gpu = jax, False

    def find_gpus(self) -> Any:
        names = [device.device_kind for device in self.jax.local_devices(backend="gpu")]
        self.on_gpu = self.jax.default_backend() == "gpu"
        return names if self.on_gpu else []

    def compute(self) -> bool:
        ones = self.jax.numpy.ones((64, 64))
        return bool((ones @ ones).sum() == 64**3)

    def meet(self) -> str:
        self.ranks = self.jax.local_device_count()
        return "psum"

    def sum_is_right(self, count: int) -> bool:
        jax, numpy = self.jax, importlib.import_module("numpy")
        pattern = numpy.tile(numpy.arange(PERIOD, dtype="float32"), count // PERIOD)
        parts = numpy.stack([pattern * (rank + 1) for rank in range(self.ranks)])
        self.numbers = jax.pmap(lambda part: part)(parts)  # which puts each on its device
        self.add = jax.pmap(lambda part: jax.lax.psum(part, "rank"), axis_name="rank")
        total = numpy.asarray(self.add(self.numbers))
        return bool((total == pattern * sum(range(self.ranks + 1))).all())

    def repeat(self, rounds: int) -> None:
        for _ in range(rounds):
            self.add(self.numbers).block_until_ready()


class TensorFlow(OneProcess):
    def __init__(self, tf: Any) -> None:
        self.tf, self.on_gpu = tf, False

    def find_gpus(self) -> Any:
        gpus = self.tf.config.list_physical_devices("GPU")
        self.on_gpu = bool(gpus)
        details = self.tf.config.experimental.get_device_details
        return [details(gpu).get("device_name", gpu.name) for gpu in gpus]

    def compute(self) -> bool:
        product = self.tf.ones((64, 64)) @ self.tf.ones((64, 64))
        self.on_gpu = "GPU" in product.device  # TensorFlow falls back to the CPU without a word
        return bool(self.tf.reduce_sum(product) == 64**3)

    def meet(self) -> str:
        self.strategy = self.tf.distribute.MirroredStrategy()
        self.ranks = self.strategy.num_replicas_in_sync
        return "MirroredStrategy"

    def sum_is_right(self, count: int) -> bool:
        tf, strategy, replica = self.tf, self.strategy, self.tf.distribute.get_replica_context
        pattern = tf.tile(tf.range(PERIOD, dtype=tf.float32), [count // PERIOD])
        self.numbers = strategy.run(
            lambda: pattern * tf.cast(replica().replica_id_in_sync_group + 1, tf.float32)
        )

        def add(part: Any) -> Any:
            # A single replica's argument has no device until it is copied.
            return replica().all_reduce("SUM", tf.identity(part))

        self.add = tf.function(lambda parts: strategy.run(add, (parts,)), autograph=False)
        totals = strategy.experimental_local_results(self.add(self.numbers))
        expected = pattern * sum(range(self.ranks + 1))
        return all(bool(tf.reduce_all(total == expected)) for total in totals)

    def repeat(self, rounds: int) -> None:
        for _ in range(rounds):
            totals = self.strategy.experimental_local_results(self.add(self.numbers))
        totals[0][0].numpy()


FRAMEWORKS = {"torch": Torch, "jax": Jax, "tensorflow": TensorFlow}


def load_framework() -> Any:
    # An import reads gigabytes, perhaps from a busy shared filesystem.
    with stage("framework", seconds=2 * SECONDS_FOR_A_STAGE) as facts:
        name = next(filter(importlib.util.find_spec, FRAMEWORKS), None)
        facts["name"] = name
        if name:
            module = importlib.import_module(name)
            facts["version"] = str(module.__version__)
            return FRAMEWORKS[name](module)
    return None


def measure(framework: Any) -> float:
    """Return the seconds of one all-reduce. A slow network gets fewer rounds."""
    rounds = 1
    for _ in range(2):
        rounds = framework.agree_on(rounds)  # which also makes the ranks start together
        started = time.perf_counter()
        framework.repeat(rounds)
        seconds = (time.perf_counter() - started) / rounds
        rounds = max(1, min(MOST_ROUNDS, int(SECONDS_TO_MEASURE / seconds)))
    return float(seconds)


def check_gpus(framework: Any) -> None:
    # Without a GPU the rest runs on the CPU, which still shows whether the nodes reach each other.
    with stage("devices", is_fatal=False) as facts:
        facts["gpus"] = framework.find_gpus()
    with stage("libcuda", is_fatal=False) as facts:
        mapped = re.findall(r"/\S*/libcuda\.so\S*", read(Path("/proc/self/maps")))
        facts["paths"] = sorted(set(mapped))
    with stage("kernel") as facts:
        facts["is_right"] = framework.compute()
        facts["on_gpu"] = framework.on_gpu
    with stage("rendezvous") as facts:
        facts["backend"] = framework.meet()
        facts["ranks"] = framework.ranks
    count = NUMBERS_ON_GPU if framework.on_gpu else NUMBERS_ON_CPU
    with stage("all-reduce") as facts:
        facts["is_right"] = framework.sum_is_right(count)
    if framework.ranks > 1:
        with stage("bandwidth") as facts:
            facts.update(bytes=4 * count, seconds=measure(framework))
    with stage("shutdown"):
        framework.leave()


def main() -> None:
    # NCCL reads these when it starts. It writes each line at once, so a hang loses none.
    os.environ["NCCL_DEBUG"] = "INFO"
    os.environ["NCCL_DEBUG_SUBSYS"] = "INIT,NET"
    os.environ["NCCL_DEBUG_FILE"] = str(OUTPUTS / f"nccl.{RANK}.log")
    if LOCAL_RANK == 0:
        check_node()
    framework = load_framework()
    if framework:
        check_gpus(framework)


main()
