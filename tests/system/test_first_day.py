"""A new user's first two runs, from nothing but a script and a requirements.txt."""

import pytest
from support import faults
from support.jobs import add_cluster, finish, reports, write_script
from support.training import FIT_A_LINE


def train_twice(laptop, cluster):
    """Returns the image's packages."""
    add_cluster(laptop, "--root", cluster.scratch)
    laptop.write("requirements.txt", "torch\ntorchvision\n")
    write_script(laptop, FIT_A_LINE + "    import torchvision\n", "train.py")

    with faults.stand_in_nvidia_driver(*cluster.nodes):
        first = finish(laptop, "--gpus", "8", "train.py", timeout=1700)
        second = laptop.ctk("run", "--gpus", "8", "--sbatch=--hold", "train.py")

    nodes, slopes = zip(*reports(laptop, first), strict=True)
    assert nodes == ("n009",) * 4 + ("n010",) * 4
    assert slopes == pytest.approx([3] * 8, abs=0.01)
    assert "Writing the image" in first["log"] and "Sending the image" in first["log"]
    assert first["history"][0]["driver"] == "580.65.06"  # which would allow a newer CUDA
    assert "the image" not in second.stderr and "Resolving" not in second.stderr
    return laptop.json("build")["packages"]


@pytest.mark.full
@pytest.mark.exclusive
def test_with_the_real_cpu_wheel_standing_in_for_a_cuda_build(laptop, cluster):
    packages = train_twice(laptop, cluster)
    assert (packages["torch"], packages["torchvision"]) == ("2.13.0+cu126", "0.28.0+cu126")


@pytest.mark.full
@pytest.mark.exclusive
def test_with_the_real_cuda_wheels_from_pypi(laptop, cluster):
    laptop.env["CTK_TORCH_INDEX"] = "none"
    assert {"torchvision", "triton", "nvidia-cuda-runtime"} <= set(train_twice(laptop, cluster))
