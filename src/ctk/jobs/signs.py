"""What the source of Python scripts says about how they should be launched."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ctk.common import python_imports, stored
from ctk.jobs import conditions
from ctk.jobs.conditions import When, name_of

_MAX_MODULES = 300
_LOCAL_RANK_OPTIONS = ("--local_rank", "--local-rank")

# Each feature, and what shows it: a name that the code imports or uses, or a variable it reads.
_FEATURES = {
    "torch": "torch",
    "tensorflow": "tensorflow tf_keras keras",
    "jax": "jax",
    "torch_distributed": "init_process_group init_device_mesh DistributedDataParallel LOCAL_RANK "
    "lightning pytorch_lightning Accelerator PartialState deepspeed TrainingArguments "
    "Seq2SeqTrainingArguments trl composer mmengine ignite.distributed",
    "lightning": "lightning pytorch_lightning",
    "torch_spawn": "multiprocessing.spawn mp.spawn torch.multiprocessing.spawn",
    "torchrun_variables": "LOCAL_RANK TORCHELASTIC_RUN_ID",
    "slurm_variables": "SLURM_PROCID SLURM_LOCALID",
    "node_rank": "NODE_RANK GROUP_RANK SLURM_NODEID",
    "jax_distributed": "distributed.initialize",
    "multi_worker": "MultiWorkerMirroredStrategy TF_CONFIG",
    "mirrored": "MirroredStrategy",
    "mpi": "COMM_WORLD horovod",
    "mpi4py": "mpi4py",
    "local_rank_as_rank": "init_process_group(rank=local_rank)",
    "chooses_gpus": "CUDA_VISIBLE_DEVICES=",
    "stop_file": "CTK_STOP_FILE",
}
# These start a process group whenever they are used, also in a single process.
_NEED_A_GROUP = {"deepspeed", "DeepSpeedPlugin", "FullyShardedDataParallelPlugin", "mmengine"}
_NEED_A_GROUP |= {"ignite.distributed", "deepspeed=", "fsdp="}
_USE_A_GROUP = {"torch.distributed", "DistributedDataParallel"}


class LocalRankOption(stored.Record):
    """A script's option for its local rank, which the launchers before torchrun gave it."""

    name: str
    script: str  # the script's file or module as the command names it, without folders
    is_required: bool


@dataclass(frozen=True)
class Module:
    tree: ast.Module
    names: set[str]  # see `_names_in`
    imports: Sequence[ast.AST]

    @classmethod
    def read(cls, path: Path) -> Module:
        try:
            tree = python_imports.parse(path) or ast.Module([], [])
        except SyntaxError:
            tree = ast.Module([], [])
        nodes = list(ast.walk(tree))
        imports = [node for node in nodes if isinstance(node, (ast.Import, ast.ImportFrom))]
        return cls(tree, set(_names_in(nodes)), imports)

    @cached_property
    def imported(self) -> dict[str, str]:
        """What each imported name stands for, such as `a.b` for `c` after `import a.b as c`."""
        names = {}
        for node in self.imports:
            for alias in getattr(node, "names", []):
                if isinstance(node, ast.ImportFrom):
                    names[alias.asname or alias.name] = f"{node.module or ''}.{alias.name}"
                else:
                    top = alias.name.partition(".")[0]
                    names[alias.asname or top] = alias.name if alias.asname else top
        return names


@dataclass(frozen=True)
class Source:
    """Some scripts, and the project's modules that they import."""

    modules: dict[Path, Module]
    scripts: Sequence[Path]

    @classmethod
    def read(cls, scripts: Sequence[Path], root: Path) -> Source:
        folders = [*dict.fromkeys(script.parent for script in scripts), root, root / "src"]
        modules: dict[Path, Module] = {}

        def imports_of(path: Path) -> Sequence[ast.AST]:
            modules[path] = Module.read(path)
            return modules[path].imports

        for _ in python_imports.walk(scripts, folders, nodes_of=imports_of, max_files=_MAX_MODULES):
            pass  # the walk fills in `modules`
        return cls(modules, scripts)

    def signs(self) -> list[str]:
        """List the features, such as "torch_distributed", that the code has."""
        names = {name for module in self.modules.values() for name in module.names}
        found = [sign for sign, marks in _FEATURES.items() if names.intersection(marks.split())]
        if "RANK" in names:  # code that also sets it may only be reading its own value
            found.append("maybe_node_rank" if "RANK=" in names else "node_rank")
        if "mpi" in found:
            importers = {path for path, module in self.modules.items() if _imports_mpi(module.tree)}
            found += ["imports_mpi"] if importers else []
            found += ["needs_mpi"] if importers.intersection(self.scripts) else []
        if "cuda:0" in names and "set_device" not in names:
            found.append("first_gpu")
        if "torch_distributed" in found and self._needs_a_rank(names):
            found.append("needs_rank")
        if "jax_distributed" in found and self._when_called("initialize") == {When.BY_OPTION}:
            found.append("jax_by_option")
        return found

    def mentions(self, option: str) -> bool:
        """Whether the code may declare this option: by its text, or as a field or a parameter."""
        name = option.lstrip("-").replace("-", "_")
        return any(
            (isinstance(node, ast.Constant) and node.value in (option, f"--{name}", name))
            or (isinstance(node, ast.AnnAssign) and getattr(node.target, "id", "") == name)
            or (isinstance(node, ast.arg) and node.arg == name)
            for module in self.modules.values()
            for node in ast.walk(module.tree)
        )

    def local_rank_option(self, script: Path, script_word: str) -> LocalRankOption | None:
        """Find it only where the script's parser is sure to take it."""
        for path, module in self.modules.items():
            if (
                not module.names.intersection(_LOCAL_RANK_OPTIONS)
                or "add_subparsers" in module.names
            ):
                continue
            if path != script and path in self.scripts:
                continue
            used = None if path == script else self.modules[script].names
            for call, when in _declarations(module.tree, used):
                if when is When.ALWAYS or "parse_known_args" in module.names:
                    required = [each.value for each in call.keywords if each.arg == "required"]
                    return LocalRankOption(
                        name=_option_names(call)[0],
                        script=script_word,
                        is_required=any(getattr(value, "value", False) for value in required),
                    )
        return None

    def _needs_a_rank(self, names: set[str]) -> bool:
        """Whether even a single process would fail without torchrun's variables."""
        starts = self._when_called("init_process_group", "init_device_mesh")
        if names & _NEED_A_GROUP or starts - {When.WITH_RANK}:
            return True
        if not starts and names & _USE_A_GROUP:  # a library has to start the group for it
            return True
        if starts and When.ALWAYS in self._when_called("DistributedDataParallel", "DDP", "barrier"):
            return True
        return any(map(conditions.requires_rank_variable, self._with(conditions.RANK_VARIABLES)))

    def _when_called(self, *functions: str) -> set[When]:
        nodes = (pair for tree in self._with(functions) for pair in conditions.walk(tree))
        return {when for node, when in nodes if _is_call(functions, node)}

    def _with(self, names: Iterable[str]) -> list[ast.Module]:
        return [module.tree for module in self.modules.values() if module.names.intersection(names)]


def _imports_mpi(module: ast.Module) -> bool:
    """An import in a function or a `try` does not count: the image may lack that package."""
    names = (name for node in module.body for name in python_imports.modules_named(node))
    return any(name.partition(".")[0] in ("mpi4py", "horovod") for name in names)


def _is_call(functions: Sequence[str], node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    name = name_of(node.func)
    return name in functions and (name != "initialize" or _owner(node.func) in ("distributed", ""))


def _declarations(module: ast.Module, used: set[str] | None) -> Iterator[tuple[ast.Call, When]]:
    """With `used`, the module is an imported one, and only its functions of those names count."""
    for statement in module.body:
        name = getattr(statement, "name", None)
        if used is None or (name in used if name else not isinstance(statement, ast.If)):
            for node, when in conditions.walk(ast.Module([statement], [])):
                if isinstance(node, ast.Call) and _option_names(node):
                    yield node, when


def _option_names(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Call) or not _is_call(("add_argument", "option"), node):
        return []
    texts = (getattr(argument, "value", None) for argument in node.args)
    return [text for text in texts if text in _LOCAL_RANK_OPTIONS]


def _names_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield what the code imports and uses, and the texts that look like variables or options.

    A variable that the code sets, and a keyword that it passes, are given as `NAME=`.
    """
    written: set[ast.AST] = set()  # ast.walk reaches a node before its children
    for node in nodes:
        if isinstance(node, ast.Attribute):
            yield from (node.attr, f"{_owner(node)}.{node.attr}")
        elif isinstance(node, ast.Constant):
            text = node.value
            if isinstance(text, str) and (text.isupper() or text.startswith(("--", "cuda:"))):
                yield f"{text}=" if node in written else text
        elif isinstance(node, ast.Call):
            if [getattr(argument, "value", None) for argument in node.args] == ["cuda", 0]:
                yield "cuda:0"
            if _is_call(["init_process_group"], node):
                ranks = (each.value for each in node.keywords if each.arg == "rank")
                yield from (f"init_process_group(rank={getattr(r, 'id', '')})" for r in ranks)
        elif isinstance(node, ast.keyword):
            yield f"{node.arg}="
        elif isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            written.add(node.slice)
        elif isinstance(node, ast.Dict):
            written.update(filter(None, node.keys))
        elif isinstance(node, (ast.Import, ast.ImportFrom)):
            for name in python_imports.modules_named(node):
                outer, _, last = name.rpartition(".")
                yield from (name, name.partition(".")[0], outer, last)


def _owner(node: ast.AST) -> str:
    return name_of(getattr(node, "value", None))
