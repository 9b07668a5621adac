"""Each built-in recipe runs its example in a job. The frameworks' are in runs/test_launchers.py."""

import json
import re

import pytest
from support import CHECKOUT, faults
from support.jobs import add_cluster


@pytest.fixture
def run_example(laptop, cluster):
    add_cluster(laptop, "--root", str(cluster.scratch), name="test")

    def run_example(name, *args):
        laptop.run(["cp", "-rT", CHECKOUT / "examples" / name, laptop.project])
        result = laptop.ctk("run", "--time", "5m", "--follow", *args, timeout=900)
        laptop.ctk("fetch", "-o", "fetched")
        return result.stdout + result.stderr

    return run_example


@pytest.mark.full
def test_python(run_example, laptop):
    assert "counted by 2 processes" in run_example("python", "--cpus", "2", "primes.py")
    result = json.loads((laptop.project / "fetched/outputs/primes.json").read_text())
    assert result == {"below": 1_000_000, "count": 78_498}


def test_java_runs_a_source_file_and_a_jar_with_the_jobs_memory(run_example, builder, laptop):
    output = run_example("java", "--mem", "1G", "Pi.java")
    assert "pi is about 3.14" in output
    assert 700 < int(re.search(r"heap limit: (\d+)", output)[1]) <= 768

    image = builder.build("--cluster", "test")
    builder.inside(image, "javac -d classes Pi.java && jar cfe pi.jar Pi -C classes .")
    output = run_example("java", "--mem", "1G", "--env", "JAVA_TOOL_OPTIONS=-Xmx64m", "pi.jar")
    assert 50 < int(re.search(r"heap limit: (\d+)", output)[1]) <= 64

    job = {"SLURM_MEM_PER_CPU": "200", "SLURM_CPUS_ON_NODE": "2"}
    assert builder.inside(image, "echo $JAVA_TOOL_OPTIONS", env=job) == "-Xmx300m"


def test_mujoco_renders_and_says_with_what(run_example, builder, laptop):
    output = run_example("mujoco", "drop.py")
    assert "rests at height 0.20" in output
    assert "MuJoCo renders with OSMesa" in output

    image = builder.build("--cluster", "test")
    pixel = (
        "from PIL import Image; print(*Image.open('fetched/outputs/ball.png').getpixel((160, 120)))"
    )
    red, green, blue = map(int, builder.inside(image, f'python -c "{pixel}"').split())
    assert red > 2 * max(green, blue)
    assert builder.inside(image, "echo $MUJOCO_GL", env={"MUJOCO_GL": "glfw"}) == "glfw"
    # An empty file stands in for the driver's library, where `--nv` would put it.
    library = laptop.write("libEGL_nvidia.so.0", "")
    driver = {"APPTAINER_BIND": f"{library}:/.singularity.d/libs/{library.name}"}
    assert builder.inside(image, "echo $MUJOCO_GL", env=driver) == "egl"


def test_cuda_compiles_a_kernel(run_example, laptop):
    assert "Compiled" in run_example("cuda", "run.sh")
    assert b".nv_fatbin" in (laptop.project / "fetched/outputs/saxpy").read_bytes()  # GPU code


@pytest.mark.full
def test_pytorch_and_mujoco_combine_and_torch_compile_works(builder):
    image = builder.build(extends=["pytorch", "mujoco"], cuda="none")
    code = "import mujoco, torch; print(torch.compile(lambda x: x + 1)(torch.ones(3)).sum().item())"
    assert builder.inside(image, f"python -c '{code}'", timeout=900) == "6.0"
    assert image["has_verbs"]


@pytest.mark.full
@pytest.mark.parametrize(
    ("recipe", "cuda", "pip"),
    [("pytorch", "13.0", ["torch==2.13.0"]), ("tensorflow", "12.6", []), ("jax", "12.6", [])],
    ids=["pytorch", "tensorflow", "jax"],
)
def test_the_cuda_variants_build(builder, laptop, recipe, cuda, pip):
    laptop.env["CTK_TORCH_INDEX"] = "none"  # PyPI has the real wheels
    builder.use_own_store()
    builder.recipe(extends=recipe, cuda=cuda, pip=pip)
    image = laptop.json("build", timeout=1800)
    assert image["cuda"].partition(".")[0] == cuda.partition(".")[0]
    assert recipe == "jax" or "sm_80" in image["gpu_architectures"]
    assert image["has_verbs"]
    if recipe == "tensorflow":
        assert "libcusolver.so" in builder.inside(image, "IFS=:; ls $LD_LIBRARY_PATH || true")


@pytest.mark.full
@pytest.mark.exclusive
def test_triton_is_told_where_a_stand_in_driver_is(builder, laptop):
    image = builder.build(extends="pytorch", cuda="none")
    with faults.stand_in_nvidia_driver(laptop):
        command = ["exec", "--nv", image["path"], "sh", "-c", "ls $TRITON_LIBCUDA_PATH"]
        assert "libcuda.so.1" in builder.apptainer(*command).stdout


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("example", "script", "expected"),
    [("cuda", "run.sh", "0 of 1048576 results are wrong"), ("mujoco", "drop.py", "with egl")],
)
def test_on_a_real_gpu(laptop, example, script, expected):
    laptop.run(["cp", "-rT", CHECKOUT / "examples" / example, laptop.project])
    assert expected in laptop.ctk("run", "--gpus", "1", script, timeout=900).stdout
