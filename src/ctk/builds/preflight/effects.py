"""Finds what a piece of Python code may do that changes how a later import goes."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator, Mapping, Set

# The effects. Code that sets an attribute of a module has the effect SETS + the attribute's name.
ANYTHING = "anything"  # it may install, load or replace any module
NEW_MODULES = "new modules"  # it may make modules appear, though not well-known packages
OWN_FOLDERS = "own folders"  # it puts folders of the project on Python's path
VARIABLES = "variables"  # it sets a variable by which a library may choose what to load
EXITS = "exits"
READS_ARGUMENTS = "reads arguments"  # so it exits if the command has --help
SETS = "sets "
SETS_ANY = SETS + "*"

# A function whose text has none of these words has no effect, unless it uses another name for one.
HINTS = re.compile(
    r"\b(sys|os|subprocess|site|pip|runpy|ctypes|shutil|exec|exit|quit|open|setattr|importlib"
    r"|SystemExit|__import__|__path__|extractall|write_text|write_bytes|setup_root)\b"
)
# Calling these makes no modules appear. Other libraries may, as Isaac Sim and JPype do.
PLAIN_LIBRARIES = {
    *("absl", "accelerate", "datasets", "diffusers", "einops", "flax", "gym", "gymnasium", "hydra"),
    *("jax", "lightning", "loguru", "matplotlib", "numpy", "omegaconf", "pandas", "PIL", "rich"),
    *("pytorch_lightning", "scipy", "seaborn", "tensorflow", "timm", "torch", "torchvision", "cv2"),
    *("tqdm", "transformers", "typer", "typing_extensions", "wandb", "yaml", "pydantic", "click"),
}
_BY_CALL = {
    ANYTHING: r"os\.(system|popen|spawn\w+)|subprocess\..*|site\..*|pip\..*|ensurepip\..*|exec"
    r"|runpy\..*|ctypes\.(CDLL|PyDLL|cdll\..*)|sys\.setdlopenflags|.*\.(load_library|exec_module)"
    r"|(unittest\.)?mock\.patch.*",
    NEW_MODULES: r"shutil\.(copy.*|move|unpack_archive)|os\.(symlink|rename|replace|chdir)"
    r"|.*\.(extractall|write_text|write_bytes|urlretrieve|symlink_to|import_module)|__import__"
    r"|torch\.(hub|utils\.cpp_extension)\..*",
    OWN_FOLDERS: r"(py)?rootutils\..*",
    VARIABLES: r"os\.(putenv|environ\.update)|dotenv\..*",
    EXITS: r"(sys\.|os\._)?exit|quit|SystemExit|os\.exec\w+",
    READS_ARGUMENTS: r".*\.parse_(known_)?args",
}
_CALLS = re.compile("|".join(f"(?P<_{n}>{text})" for n, text in enumerate(_BY_CALL.values())))
_MACHINERY = re.compile(
    r"sys\.(path|modules|meta_path|path_hooks)|(.*\.)?__path__|builtins\.__import__"
)
# Any module that imports one of these also offers it, as `os.sys` does.
_WAY_TO_SYSTEM_MODULE = re.compile(r".*\.(?=(sys|os|subprocess)$)")
# These variables do not decide what an import loads.
_PLAIN_VARIABLE = re.compile(
    r"CUDA_(VISIBLE_DEVICES|DEVICE_ORDER|LAUNCH_BLOCKING)|\w+_NUM_THREADS|TF_CPP_MIN_LOG_LEVEL"
    r"|(CTK|WANDB|NCCL|GLOO|MASTER|TOKENIZERS|HF|SLURM|XLA)_\w+"
    r"|PYTHON(UNBUFFERED|HASHSEED|FAULTHANDLER|DONTWRITEBYTECODE|IOENCODING|BREAKPOINT)"
)
_NOT_IMPORTED = {"", "self", *dir(builtins)}
_PATH_FUNCTIONS = re.compile(r"__file__|str|os\.(path\.\w+|getcwd|pardir|curdir)|pathlib\.Path.*")
_LEAVES_THE_PROJECT = re.compile(r"^[/~$]|\bdata\b|\.(zip|egg|whl)$")


def is_plain_variable(name: str) -> bool:
    return bool(_PLAIN_VARIABLE.fullmatch(name))


def dotted(node: ast.AST, imported: Mapping[str, str]) -> str:
    """Spell out a name: `osp.join` gives 'os.path.join'. What is no name gives '?'."""
    if isinstance(node, ast.Attribute):
        name = f"{dotted(node.value, imported)}.{node.attr}"
    else:
        name = imported.get(node.id, node.id) if isinstance(node, ast.Name) else "?"
    return _WAY_TO_SYSTEM_MODULE.sub("", name)


def of_call(name: str) -> str | None:
    found = _CALLS.fullmatch(name)
    return list(_BY_CALL)[int(found.lastgroup[1:])] if found and found.lastgroup else None


def of(code: ast.AST, imported: Mapping[str, str], own_paths: Set[str]) -> Iterator[str]:
    """`own_paths` are the variables that hold a path in the project."""
    harmless: set[ast.AST] = set()  # ast.walk reaches a node before its children
    for node in ast.walk(code):
        if isinstance(node, ast.Call):
            yield from _of_call(node, imported, own_paths, harmless)
        elif isinstance(node, ast.Compare):
            harmless.update(node.comparators)
        elif isinstance(node, ast.Subscript):
            if isinstance(node.ctx, ast.Load):
                harmless.add(node.value)
            elif dotted(node.value, imported) == "os.environ":
                yield from _of_variable(node.slice)
        elif isinstance(node, ast.Attribute | ast.Name) and node not in harmless:
            name, is_set = dotted(node, imported), isinstance(node.ctx, ast.Store)
            if _MACHINERY.fullmatch(name):
                yield ANYTHING
            elif is_set and name == "__package__":
                yield SETS + name
            elif is_set and isinstance(node, ast.Attribute):
                if not root_name(node) or may_be_imported(node, imported):  # as sys.modules["a"].b
                    yield SETS + node.attr
            elif name.endswith(".__dict__") and may_be_imported(node, imported):
                yield SETS_ANY
            elif name == "SystemExit":
                yield EXITS


def root_name(node: ast.AST) -> str:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def may_be_imported(node: ast.AST, imported: Mapping[str, str]) -> bool:
    """After `from a import *`, almost any name may be."""
    root = root_name(node)
    return root in imported or ("*" in imported and root not in _NOT_IMPORTED)


def is_own_path(node: ast.AST, imported: Mapping[str, str], own_paths: Set[str]) -> bool:
    """Say whether a value is made only of the file's own place and of relative paths."""
    if isinstance(node, ast.Constant):
        return not _LEAVES_THE_PROJECT.search(str(node.value))
    name = dotted(node, imported)
    if name.endswith((".home", ".expanduser", ".expandvars", ".read_text")):
        return False
    if name in own_paths or _PATH_FUNCTIONS.fullmatch(name):
        return True
    parts = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
    return bool(parts) and all(is_own_path(part, imported, own_paths) for part in parts)


def _of_call(
    call: ast.Call, imported: Mapping[str, str], own_paths: Set[str], harmless: set[ast.AST]
) -> Iterator[str]:
    name, arguments = dotted(call.func, imported), call.args
    if name in ("sys.path.insert", "sys.path.append", "sys.path.extend", "sys.modules.get"):
        harmless.update(ast.walk(call.func))
        if name != "sys.modules.get":
            is_own = all(is_own_path(each, imported, own_paths) for each in arguments)
            yield OWN_FOLDERS if is_own else ANYTHING
    elif name == "print":
        harmless.update(arguments)
    elif name == "os.environ.setdefault" and arguments:
        yield from _of_variable(arguments[0])
    elif name in ("setattr", "vars") and arguments and root_name(arguments[0]) != "self":
        if name == "setattr" or may_be_imported(arguments[0], imported):
            yield SETS_ANY
    elif name == "open" or name.endswith(".open"):
        values = [*arguments, *(keyword.value for keyword in call.keywords)]
        if any(re.fullmatch(r"[wax][bt+]*", str(getattr(each, "value", ""))) for each in values):
            yield NEW_MODULES
    elif effect := of_call(name):
        yield effect


def _of_variable(name: ast.AST) -> Iterator[str]:
    if not (isinstance(name, ast.Constant) and is_plain_variable(str(name.value))):
        yield VARIABLES
