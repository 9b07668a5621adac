"""PyTorch and the packages that are compiled for one CUDA build of it."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from ctk.images.recipes.lock import PipPin
from ctk.images.requirements.model import CUDA_LIBRARIES, name_of

# Each package beside torch, with the module that the image's test imports.
COMPANIONS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "torchcodec": "torchcodec",
    "torchao": "torchao",
    "xformers": "xformers",
    "triton": "triton",
    "fbgemm-gpu": "fbgemm_gpu",
    "fbgemm-gpu-genai": "fbgemm_gpu",
    "torch-tensorrt": "torch_tensorrt",
}
MEMBERS = ("torch", *COMPANIONS)
UNTAGGED = ("triton", "xformers")  # their builds all have the same file name
# On PyPI, these releases hold CUDA in their own wheel, so they depend on no library.
_CUDA_INSIDE = {">=1.5,<1.13": "10.2", ">=1.3,<1.5": "10.1", "==1.2.*": "10.0", "<1.2": "9.0"}

# A build has no GPU, so a failure that only says so does not count. Nor does a missing FFmpeg,
# without which older releases of torchcodec cannot load, whatever their build.
# This text is part of images and of their cache keys, so any edit makes users build again.
IMPORT_TEST = f"""\
# PyTorch's companions can be imported
python - {" ".join(dict.fromkeys(COMPANIONS.values()))} <<'END'
import importlib.util, re, sys
for name in filter(importlib.util.find_spec, sys.argv[1:]):
    try:
        importlib.import_module(name)
    except Exception as error:
        missing = re.findall(r"(\\S+): cannot open shared", str(error))
        excused = [re.match(r"lib(cuda[.]|nvidia-|nvcuvid|av|sw)", it) for it in missing]
        if not (missing and all(excused)) and "NVIDIA driver" not in str(error):
            raise SystemExit(f"import {{name}} failed: {{error!r}}") from None
END"""


def must_match(name: str, tag: str) -> bool:
    """Say whether PyPI's build of this package is of no use beside the torch with this tag."""
    works_anyway = ("triton", "torchao", *(["xformers"] if tag == "cpu" else []))
    return name in MEMBERS and name not in works_anyway


def tag_for(cuda: str) -> str:
    return "cpu" if cuda == "none" else f"cu{cuda.replace('.', '')}"


def cuda_in(tag: str) -> str | None:
    """Return '12.6' for 'cu126'."""
    return f"{found[1]}.{found[2]}" if (found := re.match(r"cu(\d+)(\d)", tag)) else None


def tag_of(pin: PipPin) -> str:
    """Return a pin's build, such as cu126, or '' for PyPI's. Its version may not show that."""
    return pin.version.partition("+")[2] or (pin.index or "").rpartition("/")[2]


def asked_tag(lines: Sequence[str]) -> str:
    """Return the build that a requirement such as torch==2.9.1+cu126 names, or ''."""
    asked = re.search(r"(?m)^torch\w*\s*==\s*[\d.]+\+(\w+)", "\n".join(lines))
    return asked[1] if asked else ""


def without_cuda_libraries(lines: Sequence[str]) -> list[str]:
    return [line for line in lines if not CUDA_LIBRARIES.fullmatch(name_of(line))]


def torch_in(pins: Sequence[PipPin]) -> PipPin | None:
    """Return the pin of torch, or None if there is none or the user gave its URL."""
    return next((pin for pin in pins if pin.name == "torch" and not pin.url), None)


def build_of(pins: Sequence[PipPin]) -> str:
    """Return the tag of the torch among these."""
    return tag_of(torch) if (torch := torch_in(pins)) else ""


def cuda_of(pins: Sequence[PipPin], arch: str) -> str:
    """Return the CUDA version of the torch among these, or "none"."""
    tag = build_of(pins)
    if cuda := cuda_in(tag):
        return cuda
    for pin in pins:
        if pin.name.startswith("nvidia-cuda-runtime") and tag != "cpu":
            return ".".join(pin.version.split(".")[:2])
    torch = torch_in(pins)
    if torch and not tag and arch == "x86_64":
        for releases, cuda in _CUDA_INSIDE.items():
            if SpecifierSet(releases).contains(torch.version):
                return cuda
    return "none"


def from_other_builds(pins: Sequence[PipPin], tag: str) -> list[PipPin]:
    """Return the members that have to come from the build with this tag, and do not."""
    members = [pin for pin in pins if tag and must_match(pin.name, tag) and not pin.url]
    return [pin for pin in members if tag_of(pin) != tag]
