"""Which build of PyTorch a target gets. Tiny wheels stand in for PyTorch's, on a stand-in index."""

import json

import pytest
from support import tiny_torch, torch_index
from support.marks import only_in_full
from support.tiny_torch import H100, RUNTIME, V100
from support.torch_index import companion
from support.wheels import wheel

FAMILY = ["torch", "needs-vision", "torchaudio", "torchcodec", "xformers"]
CU126, CU130 = "2.14.1+cu126 12.6 sm_70 sm_90", "2.15.0 13.0 sm_75 sm_90"


@pytest.fixture
def index(laptop):
    with torch_index.serving(laptop.folder / "index") as index:
        tiny_torch.fill(index)
        laptop.env |= {"CTK_TORCH_INDEX": index.url, "PIP_INDEX_URL": index.pypi_url}
        laptop.env["UV_DEFAULT_INDEX"] = index.pypi_url
        yield index


@pytest.fixture
def build_for(builder, laptop, index):
    def build_for(target, options=(), **keys):
        if keys:
            builder.recipe(**keys)
        return tiny_torch.build_for(laptop, target, options).stdout.strip()

    return build_for


def pins(builder, cuda):
    (variant,) = (variant for variant in builder.lock["variants"] if variant["cuda"] == cuda)
    return {pin["name"]: pin for pin in variant["pip"] if pin["name"] not in ("pip", "numpy")}


def versions(builder, cuda):
    return {name: pin["version"] for name, pin in pins(builder, cuda).items()}


def test_each_target_gets_the_whole_family_from_one_build(build_for, builder, index):
    assert build_for(H100, pip=FAMILY) == CU130
    assert build_for(V100) == CU126
    assert versions(builder, "12.6") == {
        "needs-vision": "1",
        "torch": "2.14.1+cu126",
        "torchaudio": "2.11.0+cu126",
        "torchcodec": "0.16.0+cu126",
        "torchvision": "0.29.1+cu126",
        "triton": "3.8.0",
        "xformers": "0.0.35",
    }
    for name in ("triton", "xformers"):
        assert pins(builder, "12.6")[name]["hashes"] == [index.hash_of("cu126", name)]
    assert build_for({"has_gpus": False}, pip=FAMILY[:-1]) == "2.14.1+cpu None"
    assert [variant["cuda"] for variant in builder.lock["variants"]] == ["12.6", "13.0", "none"]
    # The recipe does not extend `pytorch`, and still gets what torch needs.
    assert {"g++", "libibverbs1"} <= set(builder.lock["variants"][0]["apt"])


@pytest.mark.parametrize(
    "frozen", [["torch==2.14.1", RUNTIME], *only_in_full(["torch==2.14.1+cu126"])]
)
def test_a_frozen_torch_gets_its_companions_and_no_others_libraries(build_for, builder, frozen):
    assert build_for(V100, pip=[*frozen, "torchvision"]) == CU126
    assert set(pins(builder, "12.6")) == {"torch", "torchvision", "triton"}


@pytest.mark.full
def test_what_cannot_run_is_refused_with_the_fix(build_for):
    assert "no build of PyTorch for CUDA 12.6" in build_for(V100, pip=["torch==2.15.0"])
    assert "that has torch, torchvision" in build_for(V100, pip=["torchvision==0.29.2"])
    mixed = ["torch==2.14.1+cu126", "torchvision==0.29.2"]
    assert "no cu126 build of torchvision" in build_for(V100, pip=mixed)
    refusal = build_for(V100, pip=["torch"], cuda="13.0")
    assert "needs NVIDIA driver 580 or newer" in refusal
    assert refusal.endswith('Set cuda = "12.6" in ctk.toml, or pass --force.')


def test_a_companion_that_cannot_be_imported_fails_the_build(build_for, index):
    no_driver = {"torchao/__init__.py": "import ctypes; ctypes.CDLL('libcuda.so.0')"}
    index.offer("pypi", wheel("torchao", "1", files=no_driver))
    index.offer("pypi", companion("torchaudio", "3", "cu132", tagged=False))
    assert build_for(H100, pip=["torch", "torchao"]) == CU130
    assert "import torchaudio failed" in build_for(H100, pip=["torch", "torchao", "torchaudio"])


def test_learning_the_driver_changes_nothing_until_an_update(build_for, builder):
    unknown = {**H100, "driver": None}
    assert build_for(unknown, pip=["torch", "torchvision"]) == CU126
    lock = builder.lock
    assert build_for(H100) == build_for(H100, {"locked": True}) == CU126
    assert builder.lock == lock

    # Another machine's build adds a variant that this one could run too.
    own = {**H100, "gpu_types": ["b200"]}
    build_for(own)
    assert versions(builder, "13.0")["torch"] == "2.14.1"
    assert build_for(H100) == CU126


@pytest.mark.full
def test_an_update_takes_the_build_for_the_known_driver(build_for):
    assert build_for({**H100, "driver": None}, pip=["torch"]) == CU126
    assert build_for(H100, {"update": True}) == build_for(H100) == CU130


@pytest.mark.full
def test_a_lock_that_mixes_builds_is_repaired(build_for, builder, laptop, index):
    build_for(V100, pip=["torch", "torchvision"])
    lock = builder.lock
    for pin in lock["variants"][0]["pip"]:
        del pin["index"]
        if pin["name"] == "torchvision":
            pin |= {"version": "0.29.2", "hashes": ["sha256:" + "0" * 64]}
    laptop.write("ctk.lock", json.dumps(lock))
    assert build_for(V100) == CU126
    assert versions(builder, "12.6")["torchvision"] == "0.29.1+cu126"


@pytest.mark.full
def test_an_index_in_trouble_is_asked_again_and_never_changes_a_pin(build_for, builder, index):
    index.failures.update({"cu126/torch/": 2, "cu126/torchvision/": 2})
    assert build_for(V100, pip=["torch", "torchvision"]) == CU126
    lock = builder.lock
    index.failures["cu126/torchvision/"] = 100
    assert "torchvision/ (HTTP 503)" in build_for(H100, pip=["torch", "torchvision", "numpy"])
    (index.folder / "cu126").rename(index.folder / "gone")
    assert "lists no cu126 build" in build_for(H100)
    assert builder.lock == lock


@pytest.mark.parametrize(
    ("way", "explicit"), [("extras", True), *only_in_full(("markers", True), ("markers", False))]
)
def test_a_uv_lock_by_uvs_guide_builds(build_for, builder, laptop, index, way, explicit):
    index.offer("pypi", wheel("triton", "3.8.0"))  # one that works beside any torch
    tiny_torch.lock_by_uvs_guide(laptop, index, way, explicit=explicit)

    assert build_for(V100, requirements="uv.lock") == CU126

    found = pins(builder, "12.6")
    assert found["torchcodec"]["version"] == "0.16.0+cu126"
    assert found["triton"]["hashes"] == [index.hash_of("pypi" if explicit else "cu126", "triton")]
    if way == "extras":
        assert build_for({"has_gpus": False}) == "2.14.1+cpu None"


def test_old_gpus_get_a_cudnn_that_runs_and_the_lock_then_serves_both(build_for, builder, index):
    index.offer(
        "pypi",
        wheel("framework", "1", requires=["nvidia-cudnn-cu12>=9.8", "nvidia-cuda-runtime-cu12"]),
        *(wheel("nvidia-cudnn-cu12", version) for version in ("9.10.2.21", "9.29.0.40")),
        wheel("nvidia-cuda-runtime-cu12", "12.6.77"),
    )
    a100 = {**V100, "gpu_types": ["a100"]}
    assert build_for(a100, gpu={"pip": ["framework"]}) == "None 12.6"
    assert versions(builder, "12.6")["nvidia-cudnn-cu12"] == "9.29.0.40"
    assert "cuDNN 9.29.0.40, which has no code for the v100" in build_for(V100, {"locked": True})
    assert build_for(V100) == build_for(a100) == "None 12.6"
    assert versions(builder, "12.6")["nvidia-cudnn-cu12"] == "9.10.2.21"


@pytest.mark.full
def test_an_old_release_gets_the_build_and_the_numpy_of_its_own_day(build_for, builder, index):
    a100 = {**V100, "gpu_types": ["a100"]}
    index.offer("pypi", tiny_torch.torch("1.12.1", "10.2", "sm_70"), wheel("numpy", "1"))
    assert "default build of 1.12.1 is for CUDA 10.2" in build_for(a100, pip=["torch==1.12.1"])
    index.offer("cu113", tiny_torch.torch("1.12.1+cu113", "11.3", "sm_70 sm_80"))
    assert build_for(a100, pip=["torch==1.12.1", "numpy"]) == "1.12.1+cu113 11.3 sm_70 sm_80"
    (variant,) = builder.lock["variants"]
    assert {pin["name"]: pin["version"] for pin in variant["pip"]}["numpy"] == "1"


@pytest.mark.full
def test_a_jax_that_another_package_brings_gets_its_gpu_build(build_for, builder, index):
    index.offer(
        "pypi",
        wheel("jax", "1", requires=["jax-cuda12-plugin; extra == 'cuda12'"]),
        wheel("jax-cuda12-plugin", "1"),
        wheel("brax", "1", requires=["jax"]),
    )
    build_for(H100, pip=["brax"])
    build_for({"has_gpus": False})
    assert set(pins(builder, "13.0")) == {"brax", "jax", "jax-cuda12-plugin"}
    assert set(pins(builder, "none")) == {"brax", "jax"}
