"""Runs in the image, under any Python from 3.7. It describes the image, or tries imports in it.

/workspace is empty here, so no import can reach the user's code. This file imports nothing that
loads a shared library, since which library is loaded first decides whether binaries clash.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import json
import linecache
import os
import re
import signal
import sys
import time
from contextlib import suppress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# pathlib is not used, for the reason above and for speed.
# ruff: noqa: PTH110, PTH120, PTH123, PTH208

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_MODULE = re.compile(r"\w+(\.pyc?|(\.[^.]+)?\.so)?")
_LOADED_AT_START = ("__main__", "abc", "codecs", "encodings", "io", "os", "site", "stat")
_LONGEST_MESSAGE = 2000


def main() -> None:
    with open(sys.argv.pop()) as file:
        request = json.load(file)
    with suppress(ValueError):
        sys.path.remove(os.path.dirname(os.path.realpath(__file__)))
    if "steps" in request:
        answer: object = try_steps(request)
    else:
        answer = survey(request["workspace"], request["built"])
    print("\nctk-probe answer " + json.dumps(answer), flush=True)


def survey(workspace: str, built: str) -> dict[str, Any]:
    """List what the image can import, and where it looks for the project's own code."""
    folders = [path for path in sys.path if not (path + "/").startswith(workspace + "/")]
    entries = [(folder, name) for folder in folders for name in _list(folder)]
    own_folders, start_up = [], []
    own_modules: dict[str, str] = {}
    for folder, name in sorted(entries):
        if name.endswith(".pth") or (name.endswith(".py") and "editabl" in name):
            text = _read(f"{folder}/{name}")
            start_up.append(text)
            # Python leaves a .pth file's folder out of its path here, where it does not exist.
            own_folders += re.findall(rf"(?m)^{workspace}(?:/.*?)?(?=\s*$)", text)
            # The finders of setuptools, hatchling, PDM and scikit-build-core list such pairs.
            own_modules.update(re.findall(rf"""['"](\w+)['"][:,] ['"]({workspace}[^'"]*)""", text))
    distributions = {
        name: _describe(f"{folder}/{name}", workspace)
        for folder, name in entries
        if name.endswith((".dist-info", ".egg-info"))
    }
    system = [sys.version, sys.path, start_up, _read("/var/lib/dpkg/status")]
    system += [_list(f"{sys.prefix}/conda-meta"), os.environ.get("LD_LIBRARY_PATH", "")]
    return {
        "version": "{}.{}".format(*sys.version_info),
        "first_names": [*sys.builtin_module_names, *_LOADED_AT_START],
        "names": sorted({name.partition(".")[0] for _, name in entries if _MODULE.fullmatch(name)}),
        "python_path": os.environ.get("PYTHONPATH", ""),
        "library_path": ":".join(os.environ.get(n, "") for n in ("LD_LIBRARY_PATH", "LD_PRELOAD")),
        "absent_folders": [line for text in start_up for line in _absent_folders(text, workspace)],
        "own_folders": own_folders,
        "own_modules": own_modules,
        "has_own_finder": any(_is_unknown_finder(text, workspace) for text in start_up),
        "built": [
            os.path.relpath(f"{folder}/{name}", built)
            for folder, _, names in os.walk(built)
            for name in names
        ],
        "distributions": distributions,
        "system": _checksum(repr(system)),
    }


def _is_unknown_finder(text: str, workspace: str) -> bool:
    """setuptools' is fully described by `own_modules`, unless it also maps submodules."""
    if "MAPPING" in text and not re.search(rf"'\w+\.[\w.]+': '{workspace}", text):
        return False
    return "import" in text and bool(re.search(rf"""['"]{workspace}[/'"]""", text))


def _absent_folders(text: str, workspace: str) -> Iterator[str]:
    for line in re.findall(r"(?m)^/\S+", text):
        if not line.startswith(workspace) and not os.path.exists(line):
            yield line


def _describe(info: str, workspace: str) -> dict[str, Any]:
    record, entry_points = _read(f"{info}/RECORD"), _read(f"{info}/entry_points.txt")
    tops = set(re.findall(r"(?m)^(\w+)(?:/|\.[^/,-]*(?:-[^/,]*\.so)?,)", record)) - {"__pycache__"}
    groups = set(re.findall(r"(?m)^\[(.*)\]", entry_points))
    described = {
        "checksum": _checksum(record),
        "modules": sorted(tops),
        "has_plugins": bool(groups - {"console_scripts", "gui_scripts"}) or not record,
    }
    origin = _read(f"{info}/direct_url.json")
    if workspace in origin or re.search(r'"editable": ?true', origin):
        scripts = entry_points.partition("[console_scripts]")[2].partition("\n[")[0]
        described["scripts"] = dict(re.findall(r"(?m)^(\S+) *= *([\w.]+)", scripts))
        described["extras"] = re.findall(
            r"""(?m)^Requires-Dist: *([\w.-]+).*\bextra *== *['"]([^'"]+)""",
            _read(f"{info}/METADATA"),
        )
    return described


def try_steps(request: dict[str, Any]) -> list[dict[str, Any]]:
    """Make the imports in one process, as the job will. After a crash, another one goes on."""
    steps = request["steps"]
    deadline = time.monotonic() + request["seconds"]
    outcomes: list[dict[str, Any]] = []
    while len(outcomes) < len(steps) and time.monotonic() < deadline:
        # A file, because a process that an import leaves behind would keep a pipe open.
        with open(f"{os.environ['TMPDIR']}/ctk-outcomes.{len(outcomes)}", "w+") as file:
            child = os.fork()
            if child == 0:
                try:
                    _work(steps[len(outcomes) :], request, deadline, file)
                finally:
                    os._exit(0)
            status = os.waitpid(child, 0)[1]
            file.seek(0)
            outcomes += [json.loads(line) for line in file if line.endswith("\n")]
        if len(outcomes) < len(steps):
            is_late = os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGALRM
            outcomes.append({"error": "Timeout" if is_late else "Crash"})
            if request["only_python"]:
                break
    return outcomes + [{"error": "Timeout"}] * (len(steps) - len(outcomes))


def _work(steps: list[Any], request: dict[str, Any], deadline: float, file: Any) -> None:
    for descriptor in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    if request["only_python"]:
        _exit_at_first_extension()
    watcher, own_id = _Watcher(), os.getpid()
    sys.meta_path.insert(0, watcher)
    libraries = _libraries()
    for module, names, only_find in steps:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(max(1, min(request["seconds_each"], int(deadline - time.monotonic()))))
        outcome: dict[str, Any] = {}
        try:
            _import(module, names, only_find)
        except BaseException as error:
            outcome = _explain(error)
        if os.getpid() != own_id:  # the import has forked
            return
        loaded = _libraries() - libraries
        libraries |= loaded
        outcome.update(libraries=sorted(loaded), asked=sorted(watcher.asked))
        watcher.asked = set()
        file.write(json.dumps(outcome) + "\n")
        file.flush()


def _import(module: str, names: list[str], only_find: bool) -> None:
    if only_find:  # for `python -m`, whose module does its work as it is imported
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    elif names:
        exec(f"from {module} import {', '.join(names)}", {"__name__": "__main__"})
    else:
        exec(f"import {module}", {"__name__": "__main__"})


class _Watcher:
    """Notes each name that imports look for. A new package of such a name may change them."""

    def __init__(self) -> None:
        self.asked: set[str] = set()

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        self.asked.add(name.partition(".")[0].lower())

    def find_distributions(self, context: Any = None) -> Iterator[Any]:
        self.asked.add(re.sub(r"[-.]", "_", getattr(context, "name", None) or "").lower())
        return iter(())  # Python 3.8 calls next() on it

    def invalidate_caches(self) -> None:
        """Python calls this on each finder. This one has no cache."""


def _exit_at_first_extension() -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    create = loader.create_module

    def create_if_standard(self: Any, spec: Any) -> Any:
        if "/lib-dynload/" not in spec.origin:
            os._exit(0)
        return create(self, spec)

    loader.create_module = create_if_standard


def _libraries() -> set[str]:
    mapped = set(re.findall(r"(?m) (/\S+\.so[.\d]*)$", _read("/proc/self/maps")))
    return {path for path in mapped if "/lib-dynload/" not in path}


def _explain(error: BaseException) -> dict[str, Any]:
    messages, cause = [], error
    for _ in range(5):  # libraries often wrap the loader's error in advice of their own
        messages.append(str(cause).strip()[:_LONGEST_MESSAGE])
        earlier = cause.__cause__ or cause.__context__
        if not earlier:
            break
        cause = earlier
    frames = list(_are_at_top_level(error))
    name = getattr(error, "name", None) if isinstance(error, ImportError) else None
    library = re.search(r"([^\s/'\"]+): cannot open shared object", "\n".join(messages))
    return {
        "error": type(error).__name__,
        "messages": messages,
        "name": name or "",
        "is_direct": not frames,
        # If each line on the way is at the top of its file, no test of the machine chose the way.
        "is_plain": all(frames),
        "may_be_defined": _may_be_defined(messages[0]),
        "library_is_in": _holder_of(library.group(1)) if library else "",
    }


def _are_at_top_level(error: BaseException) -> Iterator[bool]:
    """Answer for each line of the traceback that is a library's."""
    entry = error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        path = code.co_filename
        if path != __file__ and not path.startswith(("<", f"{_STANDARD_LIBRARY}/importlib")):
            line = linecache.getline(path, entry.tb_lineno)
            yield code.co_name == "<module>" and bool(line[:1].strip())
        entry = entry.tb_next


def _may_be_defined(message: str) -> bool:
    """Say whether a module that lacks a name here may have it elsewhere, such as with a GPU."""
    found = re.match(r"cannot import name '(\w+)' from '([\w.]+)'", message)
    if not found:
        return False
    source = _read(getattr(sys.modules.get(found.group(2)), "__file__", None) or "")
    name = found.group(1)
    defines = rf"\b(def|class|as|import) +{name}\b|^\s+{name} *(,|=|:|$)|import .*\b{name}\b"
    return bool(re.search(rf"(?m){defines}|^\s+from \S+ import \*", source))


def _holder_of(library: str) -> str:
    """Name the installed module whose package has this library."""
    for folder in sys.path:
        for name in _list(folder):
            record = _read(f"{folder}/{name}/RECORD") if name.endswith(".dist-info") else ""
            found = re.search(rf"(?m)^(\w+)/(.*/)?{re.escape(library)},", record)
            if found:
                return found.group(1)
    return ""


def _checksum(text: str) -> int:
    import zlib  # only a survey may load its library

    return zlib.crc32(text.encode(errors="replace"))


def _list(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


if __name__ == "__main__":
    main()
