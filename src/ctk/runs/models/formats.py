"""Chooses a model's files. Many repositories hold the same weights in several formats."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from ctk.jobs.models import Model

_PYTORCH = ("*.safetensors", "*pytorch_model*.bin")
_PICKLE = re.compile(r"(?P<prefix>.*)pytorch_model[^/]*\.bin(\.index[^/]*\.json)?")
# Copies of PyTorch's weights, each with the packages that would load them instead.
_CONVERSIONS = {
    ("*tf_model*.h5", "*tf_model*.h5.index.json"): ("tensorflow", "tensorflow-cpu"),
    ("*flax_model*.msgpack", "*flax_model*.msgpack.index.json"): ("flax",),
    ("onnx/*", "*.onnx", "*.onnx_data", "*.onnx.data"): ("onnxruntime", "onnxruntime-gpu"),
    ("openvino/*", "*openvino_model*"): ("openvino",),
    ("*.gguf",): ("llama-cpp-python",),
    ("original/*.pth", "original/*.safetensors"): ("torchtune",),
    ("*rust_model.ot", "*.tflite", "*.mlmodel", "*.mlpackage/*", "coreml/*", "metal/*"): (),
}


def narrow(model: Model, packages: Collection[str]) -> Model:
    """Leave out the copies that an image with these packages does not load. Unknown files stay."""
    names = [file.name for file in model.files]
    unused = _older_copies(names)
    if _matching(names, _PYTORCH):
        for patterns, loaders in _CONVERSIONS.items():
            if not any(loader in packages for loader in loaders):
                unused |= _matching(names, patterns)
    if _matching(names, ["model*.safetensors"]) and "vllm" not in packages:
        unused |= _matching(names, ["consolidated*.safetensors*", "consolidated*.pt*"])  # Mistral's
    if "model_index.json" in names and _matching(names, [f"*/{each}" for each in _PYTORCH]):
        # diffusers loads the parts in the folders, and the top has all of them again in one file.
        unused |= {name for name in _matching(names, ["*.ckpt", *_PYTORCH]) if "/" not in name}
    files = [file for file in model.files if file.name not in unused]
    return model.model_copy(update={"files": files})


def _older_copies(names: Sequence[str]) -> set[str]:
    """PyTorch's pickles, where safetensors of the same name have the same weights."""
    newer = {name.removesuffix(".index.json") for name in names}
    return {
        name
        for name in names
        if (pickle := _PICKLE.fullmatch(name))
        and newer & {f"{pickle['prefix']}{stem}.safetensors" for stem in ("model", "pytorch_model")}
    }


def _matching(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    return {name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)}
