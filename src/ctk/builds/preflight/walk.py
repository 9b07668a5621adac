"""Follows a script's imports through the project's own modules, in the order in which they run."""

from __future__ import annotations

import posixpath
import sys
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from ctk.builds.preflight import effects, outline
from ctk.builds.preflight.outline import ALWAYS, IN_BRANCH, IN_FUNCTION, Event
from ctk.builds.preflight.sources import Sources
from ctk.builds.preflight.workspace import Module, Workspace, join
from ctk.images.requirements import packages

# An effect: a binary may have been loaded that the probe does not load.
BRANCH_IMPORT = "branch import"

_DEEPEST = 150  # own modules within each other. Python itself manages about 200
_ADD_OWN_FOLDERS = ("autoroot", "autorootcwd")  # as they are imported


@dataclass(frozen=True)
class SearchPath:
    """The folders of the workspace in which Python looks, and the image's modules between them."""

    before: Sequence[str]
    after: Sequence[str]
    first_names: frozenset[str]  # the image's modules that come before all folders
    names: frozenset[str]
    mapped: dict[str, str]  # the folder or file of a module that an editable finder supplies


class Import(NamedTuple):
    """An import that the snapshot does not satisfy."""

    module: str
    names: tuple[str, ...]
    file: str
    line: int
    when: int
    is_optional: bool
    effects: frozenset[str]  # of all that has run before it
    # The folders of its parent, if that is a package of the project. Else it is up to the image.
    looked_in: tuple[str, ...] | None = None
    may_be_a_name: bool = False  # as `b` in `from a import b`, which need not be a module
    is_relative_in_script: bool = False


class _Place(NamedTuple):
    """Where the walk is."""

    file: str
    package: Sequence[str] | None  # the folders for `from . import`. A script has none
    when: int = ALWAYS
    is_optional: bool = False
    depth: int = 0
    is_for_script: bool = False  # whether the script's own statement has led here


class Walk:
    def __init__(
        self, workspace: Workspace, path: SearchPath, sources: Sources, before: Iterable[str]
    ) -> None:
        """`before` has the effects of what happens before Python starts."""
        self._workspace, self.path, self._sources = workspace, path, sources
        self._asks_for_help = effects.READS_ARGUMENTS in before
        self.effects = frozenset(before)
        self.imports: list[Import] = []
        self._visited: dict[str, tuple[int, bool]] = {}
        self._found: dict[tuple[str, Sequence[str] | None], Module | None] = {}
        self._effects_of_a_call = {effects.NEW_MODULES}  # and those of every function so far
        self._in_functions: list[tuple[Event, _Place]] = []

    def run_script(self, file: str, events: Sequence[Event] | None = None) -> None:
        events = self._sources.outline(file) if events is None else events
        self._run(events, _Place(file, None, is_for_script=True), is_script=True)
        self._finish()

    def run_module(self, name: str, *, as_script: bool) -> None:
        """Do what `python -m` does or, without `as_script`, what a console script does."""
        command = _Place("", None)
        parent, _, last = name.rpartition(".")
        is_in_own_package = parent and self._find(parent.partition(".")[0], None)
        package = self._import(_event(parent), command) if is_in_own_package else None
        found = None
        if as_script and (not parent or (package and not package.is_opaque)):
            found = self._find(last, package.folders if package else None)
        if found and found.folders and not found.is_opaque:
            self.run_module(f"{name}.__main__", as_script=True)
        elif found and found.file:
            place = _Place(found.file, package.folders if package else None, is_for_script=True)
            self._run(self._sources.outline(found.file), place, is_script=True)
        else:
            self._import(_event(name), command)
        self._finish()

    def is_own(self, name: str) -> bool:
        """Say whether the snapshot has a dotted module."""
        module = self._find(name.partition(".")[0], None, whatever_the_image_has=True)
        if module and self._is_only_data(name.partition(".")[0], module):
            return False
        for part in name.split(".")[1:]:
            module = module and (module if module.is_opaque else self._find(part, module.folders))
        return module is not None

    def _is_only_data(self, name: str, module: Module) -> bool:
        """A folder such as wandb/ can be imported, but the script wants the package."""
        if not module.is_namespace or self._workspace.folders_with(name):
            return False
        return packages.providing(name)[1]

    def _finish(self) -> None:
        for event, place in self._in_functions:
            self._import(event, place)
        self._in_functions = []

    def _run(self, events: Sequence[Event], place: _Place, *, is_script: bool = False) -> None:
        for event in events:
            if event.only_as_script and not is_script:
                continue
            if event.kind != outline.IMPORT:
                if place.when != IN_FUNCTION or event.kind == outline.EFFECT:
                    self._note(event)
                continue
            when = max(place.when, event.when)
            if when == ALWAYS and effects.EXITS in self.effects:
                when = IN_BRANCH
            here = place._replace(when=when, is_optional=place.is_optional or event.is_optional)
            if event.when != IN_FUNCTION:
                self._import(event, here)
            elif place.when != IN_FUNCTION:
                self._in_functions.append((event, here))

    def _note(self, event: Event) -> None:
        if event.kind == outline.DEFINITION:
            self._effects_of_a_call.update(event.names)
        elif event.kind == outline.EFFECT:
            is_exit = event.subject == effects.READS_ARGUMENTS and self._asks_for_help
            self._add({effects.EXITS if is_exit else event.subject})
        elif event.subject == outline.OTHER_CODE or self._find(event.subject, None):
            self._add(self._effects_of_a_call)  # any function may call any other

    def _add(self, found: Set[str]) -> None:
        if not found <= self.effects:
            self.effects = self.effects.union(found)

    def _import(self, event: Event, place: _Place) -> Module | None:
        """Follow one import. Return its module, if that is the project's."""
        name = event.subject.lstrip(".")
        module: Module | None = None
        if level := len(event.subject) - len(name):
            if place.package is None:
                self._lack(event.subject, event, place, ())
                return None
            ups = [".."] * (level - 1)
            above = (posixpath.normpath(posixpath.join(each, *ups)) for each in place.package)
            module = Module(folders=tuple("" if each == "." else each for each in above))
        parts = name.split(".") if name else []
        for count, part in enumerate(parts, start=1):
            folders = module.folders if module else None
            found = self._find(part, folders)
            if folders is None and effects.OWN_FOLDERS in self.effects:
                if self._may_be_another(part):
                    self._add({effects.ANYTHING})
                if not found and (found := self._find_anywhere(part, place)):
                    place = place._replace(when=max(place.when, IN_BRANCH))
            if folders is None and found and self._is_only_data(part, found):
                self._lack(event.subject, event, place, None, more={effects.ANYTHING})
                return None
            if not found:
                missing = (
                    event.subject if folders is None else "." * level + ".".join(parts[:count])
                )
                self._lack(missing, event, place, folders)
                return None
            module = found
            self._enter(module, place)
            if module.is_opaque:
                return module
        if module and module.folders:
            for each in event.names:
                if found := self._find(each, module.folders):
                    self._enter(found, place)
                elif each != "*":
                    dot = "" if event.subject.endswith(".") else "."
                    self._lack(
                        event.subject + dot + each, event, place, module.folders, may_be_a_name=True
                    )
        return module

    def _enter(self, module: Module, place: _Place) -> None:
        certainty = (place.when, place.is_optional)
        if not module.file or module.is_opaque:
            return
        # The functions of other modules mostly import features that this script does not use.
        if place.when == IN_FUNCTION and not place.is_for_script:
            return
        earlier = self._visited.get(module.file)
        if earlier and earlier[0] <= certainty[0] and earlier[1] <= certainty[1]:
            return
        self._visited[module.file] = min(earlier or certainty, certainty)
        package = module.folders or (posixpath.dirname(module.file),)
        inner = _Place(module.file, package, *certainty, place.depth + 1, place.when == IN_FUNCTION)
        events = (
            self._sources.outline(module.file) if place.depth < _DEEPEST else outline.UNREADABLE
        )
        self._run(events, inner)

    def _lack(
        self,
        module: str,
        event: Event,
        place: _Place,
        folders: tuple[str, ...] | None,
        *,
        may_be_a_name: bool = False,
        more: Set[str] = frozenset(),
    ) -> None:
        """`more` has effects that hold for this import alone."""
        is_relative = place.package is None and module.startswith(".")
        names = tuple(event.names) if folders is None else ()
        where = (place.file, event.line, place.when, place.is_optional)
        self.imports.append(
            Import(module, names, *where, self.effects | more, folders, may_be_a_name, is_relative)
        )
        if module in _ADD_OWN_FOLDERS:
            self.effects |= {effects.OWN_FOLDERS}
        elif folders is None and place.when == IN_BRANCH:
            top = module.partition(".")[0]
            if top in self.path.names and top not in sys.stdlib_module_names:
                self.effects |= {BRANCH_IMPORT}

    def _find(
        self, name: str, folders: Sequence[str] | None, *, whatever_the_image_has: bool = False
    ) -> Module | None:
        """Find a name in these folders or, with none, on Python's path."""
        if whatever_the_image_has:
            return self._find_on_path(name, frozenset())
        if (name, folders) not in self._found:
            if folders is not None:
                self._found[name, folders] = self._workspace.find(name, folders)
            elif name in self.path.first_names:
                self._found[name, folders] = None
            else:
                self._found[name, folders] = self._find_on_path(name, self.path.names)
        return self._found[name, folders]

    def _find_on_path(self, name: str, names_in_image: frozenset[str]) -> Module | None:
        first = self._workspace.find(name, self.path.before)
        if first and not first.is_namespace:
            return first
        if name in names_in_image:
            return None
        found = self._workspace.find(name, [*self.path.before, *self.path.after])
        if name in self.path.mapped and (not found or found.is_namespace):
            folder, _, last = self.path.mapped[name].removesuffix("/__init__.py").rpartition("/")
            # Such a finder may supply submodules from elsewhere too, which causes.py allows for.
            return self._workspace.find(last.partition(".")[0], [folder]) or found
        return found

    def _may_be_another(self, name: str) -> bool:
        """Say whether a new folder on the path may supply a module that the walk does not read."""
        if name in self.path.first_names:
            return False
        places = len(self._workspace.folders_with(name)) + (name in self.path.names)
        return places > 1 or self._workspace.has_binds

    def _find_anywhere(self, name: str, place: _Place) -> Module | None:
        """After the code has put some folder of the project on the path, take the nearest."""
        if name in self.path.names or name in self.path.first_names:
            return None
        folders = self._workspace.folders_with(name)
        above = [each for each in folders if place.file.startswith(join(each, ""))]
        return self._workspace.find(name, [*reversed(above), *folders])


def _event(module: str) -> Event:
    return Event(outline.IMPORT, module, [])
