"""A small .git folder for the job, in which trackers and scripts find the commit.

It has the one commit, its trees, and the committed text of the files that were edited since.
It has no history, and no text of a file that is not sent as code.
"""

from __future__ import annotations

import base64
import json
import os
import re
import tempfile
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from pathlib import Path

from ctk.common import git, messages, paths, process, stored
from ctk.common.errors import CtkError
from ctk.common.project import project_key
from ctk.jobs.commit import Git

_PACK = "objects/pack/pack-ctk"  # always this name, so that a new commit only replaces files
_CREDENTIALS = re.compile(r"(?<=://)(?!git@)[^/]*@|[?#].*")
_EDIT = re.compile(r":\d+ \d+ (\w+) \w+ M\0([^\0]*)\0")  # in `git diff --raw -z`
# The user's settings must not change the formats, or start the user's hooks.
_SETTINGS = (
    "core.fsmonitor=",
    "core.hooksPath=/dev/null",
    "core.sparseCheckout=false",
    "core.splitIndex=false",
    "diff.autoRefreshIndex=true",
    "diff.relative=false",
    "index.skipHash=false",
    "index.version=2",
    "pack.packSizeLimit=0",
    "pack.threads=1",
)


def files_for(root: Path, state: Git | None, sent: Collection[str]) -> dict[str, bytes]:
    """Return the files by their paths in the workspace. `sent` names the project's own there."""
    if not state or not state.commit:
        return {}
    try:
        files = _files(root, state, sent)
    except (CtkError, OSError) as error:  # the run can do without, and its record has the commit
        messages.warn(f"the job will have no git repository: {error}")
        return {}
    return {f".git/{name}": content for name, content in files.items()}


def _files(root: Path, state: Git, sent: Collection[str]) -> dict[str, bytes]:
    commit = str(state.commit)
    questions = ("--show-cdup", "--show-prefix", "--git-path", "objects", "--symbolic-full-name")
    way_up, prefix, store, branch = _git(root, "rev-parse", *questions, "HEAD").split("\n")[:4]
    diff = (
        "diff",
        "--raw",
        "-z",
        "--no-abbrev",
        "--no-renames",
        "--ignore-submodules",
        commit,
        ".",
    )
    edits = _EDIT.findall(_git(root, *diff)) if state.changed else []
    old_blobs = {path: blob for blob, path in edits if path.removeprefix(prefix) in sent}

    is_on_branch = branch.startswith("refs/")
    texts = {
        "HEAD": f"ref: {branch}\n" if is_on_branch else f"{commit}\n",
        "packed-refs": f"{commit} {branch}\n" if is_on_branch else "",
        "refs/.keep": "",  # git needs the folder
        "shallow": f"{commit}\n",
        "config": _config(root, commit, is_top=not prefix),
    }
    cache, inputs = _cache_path(root), [commit, old_blobs]
    if not (packed := _load(cache, inputs)):
        with tempfile.TemporaryDirectory(prefix="ctk-git-") as folder:
            packed = _pack(root / way_up, root / store, commit, old_blobs, Path(folder))
        _save(cache, inputs, packed)
    return {name: os.fsencode(text) for name, text in texts.items()} | packed


def _pack(
    top: Path, store: Path, commit: str, old_blobs: dict[str, str], folder: Path
) -> dict[str, bytes]:
    """Make the objects and the index. Git reads the user's `store`, and writes only to `folder`."""
    index = folder / "index"
    (folder / "info").mkdir()
    (folder / "info/alternates").write_bytes(os.fsencode(store))
    own = {"GIT_OBJECT_DIRECTORY": str(folder), "GIT_INDEX_FILE": str(index)}
    run = partial(_git, top, env=os.environ | own)

    objects = run("rev-list", "--objects", "--no-walk", "--filter=blob:none", commit)
    objects += "".join(f"{blob}\n" for blob in old_blobs.values())
    pack = folder / f"new-{run('pack-objects', '-q', folder / 'new', feed=objects).strip()}"

    # Git reads a file's committed text to compare it, unless the index says that it is unchanged.
    run("read-tree", commit)
    tracked = run("ls-files", "-z").split("\0")[:-1]
    unchanged = "".join(f"{path}\0" for path in tracked if path not in old_blobs)
    run("update-index", "--assume-unchanged", "-z", "--stdin", feed=unchanged)

    return {
        **{_PACK + end: pack.with_suffix(end).read_bytes() for end in (".pack", ".idx")},
        "index": index.read_bytes(),
    }


def _cache_path(root: Path) -> Path:
    """Where the latest pack is kept. It holds the user's code, so not in the cache's folder."""
    return paths.state_dir() / "snapshots" / f"{project_key(root)}.git"


def _load(cache: Path, inputs: object) -> dict[str, bytes] | None:
    """Return the pack of these inputs. One more edit of an edited file does not change them."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        saved = json.loads(cache.read_bytes())
        if saved["format"] == stored.FORMAT and saved["inputs"] == inputs:
            return {name: base64.b64decode(text) for name, text in saved["files"].items()}
    return None


def _save(cache: Path, inputs: object, packed: dict[str, bytes]) -> None:
    files = {name: base64.b64encode(content).decode() for name, content in packed.items()}
    document = {"format": stored.FORMAT, "inputs": inputs, "files": files}
    with stored.unless_disk_is_full():
        stored.write_atomically(cache, json.dumps(document).encode())


def _config(root: Path, commit: str, *, is_top: bool) -> str:
    lines = ["[core]", "filemode = false"]
    if len(commit) == 64:
        lines += ["repositoryformatversion = 1", "[extensions]", "objectformat = sha256"]
    if not is_top:  # the workspace's files are at other paths in the commit
        lines += ["[status]", "showUntrackedFiles = no"]
    url = _CREDENTIALS.sub("", git.line(root, "config", "remote.origin.url"))
    if re.fullmatch(r"[\w@:/.~+%-]+", url):
        lines += ['[remote "origin"]', f"url = {url}"]
    return "".join(f"{line}\n" for line in lines)


def _git(
    folder: Path, *arguments: str | Path, feed: str = "", env: dict[str, str] | None = None
) -> str:
    settings = [word for setting in _SETTINGS for word in ("-c", setting)]
    return process.run(
        ["git", "--no-optional-locks", *settings, "-C", folder, *arguments],
        input=os.fsencode(feed),
        env=env,
    ).stdout
