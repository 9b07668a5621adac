"""Runs in the user's image for `ctk doctor --gpu`, and reports on lines that start `doctor:`."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any


def report(name: str, ok: bool, detail: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"doctor:{name}:{'ok' if ok else 'failed'}:{detail}\n", end="")


def check_torch(torch: Any) -> None:
    count = torch.cuda.device_count()
    names = [torch.cuda.get_device_name(number) for number in range(count)]
    report("devices", count > 0, f"torch {torch.__version__} sees {names or 'no GPU'}")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if count else torch.device("cpu")
    ones = torch.ones(64, 64, device=device)
    report("kernel", count > 0 and (ones @ ones).sum().item() == 64**3, f"ran on {device}")
    backend = "nccl" if count else "gloo"
    if count:
        torch.cuda.set_device(device)
    torch.distributed.init_process_group(backend)
    torch.distributed.all_reduce(ones)
    ranks = torch.distributed.get_world_size()
    report("all-reduce", count > 0 and ones[0, 0].item() == ranks, f"{backend}, {ranks} rank(s)")
    torch.distributed.destroy_process_group()


def check_jax(jax: Any) -> None:
    devices = jax.local_devices()
    on_gpu = devices[0].platform == "gpu"
    report("devices", on_gpu, f"jax {jax.__version__} sees {devices}")
    ones = jax.numpy.ones((64, 64))
    report("kernel", on_gpu and (ones @ ones).sum() == 64**3, f"ran on {devices[0]}")
    total = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(jax.numpy.ones(len(devices)))
    report("all-reduce", on_gpu and total[0] == len(devices), f"{len(devices)} device(s)")


def check_tensorflow(tf: Any) -> None:
    gpus = tf.config.list_physical_devices("GPU")
    report("devices", bool(gpus), f"tensorflow {tf.__version__} sees {gpus or 'no GPU'}")
    product = tf.ones((64, 64)) @ tf.ones((64, 64))
    report("kernel", bool(gpus) and tf.reduce_sum(product) == 64**3, f"ran on {product.device}")
    strategy = tf.distribute.MirroredStrategy()
    total = strategy.reduce("SUM", strategy.run(lambda: tf.ones(())), axis=None)
    replicas = strategy.num_replicas_in_sync
    report("all-reduce", bool(gpus) and total == replicas, f"{replicas} replica(s)")


def main() -> None:
    checks = {"torch": check_torch, "jax": check_jax, "tensorflow": check_tensorflow}
    name = next(filter(importlib.util.find_spec, checks), None)
    if name is None:
        report("devices", False, "the image has no PyTorch, JAX or TensorFlow to ask")
        return
    checks[name](importlib.import_module(name))
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    for library in sorted(path for path in mapped if "/libcuda.so" in path):
        report("libcuda", library.startswith("/.singularity.d/libs/"), library)


main()
