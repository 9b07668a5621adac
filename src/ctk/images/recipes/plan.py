"""A recipe made definite: its parents merged, its files read, and CUDA chosen for the target."""

from __future__ import annotations

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ctk.common import stored, units, userfiles
from ctk.common.errors import CtkError, UsageError
from ctk.images import digests, gpus
from ctk.images.recipes import cuda_choice, lock, own_packages, package_needs, recipe, torch_family
from ctk.images.recipes.certificates import CERTIFICATES_TEST
from ctk.images.recipes.own_packages import OwnPackage
from ctk.images.recipes.python_choice import allowed_pythons
from ctk.images.request import Request
from ctk.images.requirements import optional, pip_lines, project_files
from ctk.images.requirements.model import Requirements, without_credentials

DEFAULT_BASE = "debian:bookworm"

# Raise this when the same recipe must give other files than before.
BUILDER_VERSION = 2
# ctk adds these by itself, and once did not. A lock from that time must still pass --locked.
_APT_THAT_LOCKS_MAY_LACK = {"git", "ninja-build"}
_DOWNLOADING = re.compile(r"://|\b(curl|wget|git clone|(pip3?|apt|apt-get|npm|conda) install)\b")


@dataclass
class BuildPlan:
    request: Request
    requirements: Requirements
    lock_path: Path
    lock_is_in_project: bool
    follows_cache: bool  # whether this machine's earlier builds count, beside the project's files
    base: str = DEFAULT_BASE
    python: str | None = None  # None: no Python, or the base's own
    possible_pythons: list[str] = field(default_factory=list)  # the builder chooses among these
    own_packages: list[OwnPackage] = field(default_factory=list)
    cuda: str = "none"
    cuda_is_auto: bool = True
    follows_cuda: bool = False  # another choice of CUDA would give other packages
    needs_certificates: bool = False
    apt_steps: list[list[str]] = field(default_factory=list)  # one for each recipe in the chain
    run: list[str] = field(default_factory=list)
    built_in_tests: list[str] = field(default_factory=list)
    own_tests: list[str] = field(default_factory=list)
    test_seconds: int = 600  # for each test
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    activate: list[str] = field(default_factory=list)
    inherited: lock.Variant | None = None  # pins to start from, while its own lock has none
    redacted_recipe: dict[str, Any] = field(default_factory=dict)  # as `ctk inspect` reports it
    is_downloaded: bool = False  # all that it needs is in the lock and the cache, so stay offline

    @classmethod
    def make(
        cls, top: recipe.RecipeFile, request: Request, *, follows_cache: bool = True
    ) -> BuildPlan:
        plan = cls._read(top, request, follows_cache, leaves_tools_to_the_build=False)
        if request.locked and plan.variants() and not plan.fresh_pins():
            earlier = cls._read(top, request, follows_cache, leaves_tools_to_the_build=True)
            if earlier.fresh_pins():
                return earlier
        return plan

    @classmethod
    def _read(
        cls,
        top: recipe.RecipeFile,
        request: Request,
        follows_cache: bool,
        *,
        leaves_tools_to_the_build: bool,
    ) -> BuildPlan:
        chain = recipe.chain(top)
        lock_path = top.lock or lock.cached_path(top.identity)
        plan = cls(
            request,
            Requirements(request.project.root, request.target.arch),
            lock_path,
            top.lock is not None,
            follows_cache,
        )
        plan.requirements.leaves_tools_to_the_build = leaves_tools_to_the_build
        plan.requirements.extras = [name for _, parsed in chain for name in parsed.extras]
        plan.requirements.groups = [name for _, parsed in chain for name in parsed.groups]
        plan._choose_cuda([parsed.cuda for _, parsed in chain if parsed.cuda])
        for file, parsed in chain:
            plan._add(file, parsed)
        optional.complete(plan.requirements)
        project_files.note_unused_locks(plan.requirements)
        for line in request.extra_pip:
            pip_lines.add(plan.requirements, line, top.folder, "the extra packages")
        if request.extra_pip:
            plan._use_separate_lock()
        plan.own_packages = own_packages.find(plan.requirements)
        plan._choose_python(chain)
        plan._fit_to_conda_forge(chain)
        plan._add_git()
        plan._add_common_tests(chain)
        plan.follows_cuda |= bool(plan.requirements.conda)
        plan.redacted_recipe = _redacted(chain[-1][1].model_dump(exclude_defaults=True))
        return plan

    @property
    def has_own_base(self) -> bool:
        return not self.base.startswith("debian:")

    @property
    def tests(self) -> list[str]:
        return [*self.built_in_tests, *self.own_tests]

    @property
    def steps_seem_to_download(self) -> bool:
        return any(map(_DOWNLOADING.search, self.run))

    def package_inputs(self) -> str:
        """Hash all that decides the packages. When this changes, the lock is stale."""
        return digests.of_data(self._base_identity(), self.python, self.requirements.portable())

    def own_inputs(self) -> str:
        """Hash the files in which only a build finds an own package's dependencies."""
        return digests.of_data([package.lists_key for package in self.own_packages])

    def key(self, *, with_lock: bool = True) -> str:
        locked, inputs = self.locked() if with_lock else None, self.package_inputs()
        is_fresh = locked is not None and self._is_fresh(locked, inputs)
        compiles = (locked and locked.built_last) or any(it.is_compiled for it in self.own_packages)
        return digests.of_data(
            [BUILDER_VERSION, self.request.target.arch, self.cuda, inputs],
            [self.apt_steps, self.run, self.built_in_tests, self.own_tests],
            [self.env, self.files, self.activate, self.redacted_recipe, self.cuda_is_auto],
            self._gpu_constraints(),
            [[it.import_path, it.is_installable, it.build_key] for it in self.own_packages],
            self.own_inputs(),
            asdict(self._needs_in(locked)) if locked else None,
            sorted(gpus.capabilities(self.request.target).values()) if compiles else None,
            [locked.model_dump(exclude={"apt"}), not is_fresh] if locked else None,
        )

    def needs_of(self, pip: Collection[str], conda: Collection[str] = ()) -> package_needs.Needs:
        others = [*self.apt_names(), *self.run]
        return package_needs.of(pip, conda, has_gpus=self.cuda != "none", others=others)

    def with_needs(self, pins: lock.Variant | None) -> BuildPlan:
        """Return a copy with what these packages need. With no pins, the named ones count."""
        needs, plan = self._needs_in(pins), replace(self, apt_steps=list(self.apt_steps))
        for names in [] if self.has_own_base else [*needs.recipes_apt, needs.apt]:
            plan._add_apt(names)
        plan.files = needs.files | self.files
        plan.activate = list(dict.fromkeys([*self.activate, *needs.activate]))
        return plan

    def _needs_in(self, pins: lock.Variant | None) -> package_needs.Needs:
        if not pins:
            return self.needs_of(self.requirements.mentioned)
        return self.needs_of({pin.name for pin in pins.pip}, {pin.name for pin in pins.conda})

    def locked(self) -> lock.Variant | None:
        """Return the lock's pins for this kind of machine, stale or not."""
        return lock.read(self.lock_path).find(self.request.target.arch, self.cuda)

    def variants(self) -> list[lock.Variant]:
        """List the lock's variants for this CPU."""
        if self.follows_cache or self.lock_is_in_project:
            with suppress(stored.Unreadable):  # `locked` reports it, and --update repairs it
                found = lock.read(self.lock_path).variants
                return [variant for variant in found if variant.arch == self.request.target.arch]
        return []

    def fresh_pins(self) -> lock.Variant | None:
        locked = self.locked()
        return locked if locked and self._is_fresh(locked, self.package_inputs()) else None

    def _is_fresh(self, locked: lock.Variant, inputs: str) -> bool:
        """Say whether these pins were resolved from `inputs` and need no repair."""
        if locked.inputs != inputs or locked.own_inputs not in (None, self.own_inputs()):
            return False
        cudnn = next((pin.version for pin in locked.pip if pin.name == gpus.CUDNN), "0")
        is_too_new = self._gpu_constraints() and not gpus.is_old_cudnn(cudnn)
        mismatched = torch_family.from_other_builds(locked.pip, torch_family.build_of(locked.pip))
        needs_repair = is_too_new or any(
            pin.name not in torch_family.UNTAGGED for pin in mismatched
        )
        return self.request.locked or self.is_downloaded or not needs_repair

    def constraints(self) -> list[str]:
        return [*self.requirements.constraints, *self._gpu_constraints()]

    def save_cuda_choice(self) -> None:
        if self.cuda_is_auto:
            cuda_choice.save_choice(self.lock_path, self.request.target, self.cuda)

    def check_lock(self) -> None:
        if not self.request.locked:
            return
        if not self.lock_is_in_project:
            raise UsageError(
                "--locked needs a lock, and a built-in or inferred recipe has none in the project.",
                "Run `ctk init` and `ctk build`, then commit ctk.toml and ctk.lock.",
            )
        locked = self.locked()
        if not self.lock_path.exists():
            problem = "does not exist"
        elif locked is None:
            problem = f'has nothing for {self.request.target.arch} with cuda = "{self.cuda}"'
        elif not self.fresh_pins():
            problem = "is stale: the recipe's packages have changed"
        elif not set(locked.apt_names) ^ set(self.apt_names()) <= _APT_THAT_LOCKS_MAY_LACK:
            problem = "is stale: the recipe's system packages have changed"
        else:
            return
        raise CtkError(f"{self.lock_path} {problem}.", "Build without --locked, and commit it.")

    def apt_names(self) -> list[str]:
        return sorted({name for step in self.apt_steps for name in step})

    def _use_separate_lock(self) -> None:
        """Pin the extra packages in the cache, on top of the project's unchanged lock."""
        self.inherited = self.locked()
        pins = self.inherited.model_dump() if self.inherited else None
        identity = digests.of_data(str(self.lock_path), self.request.extra_pip, pins)
        self.lock_path, self.lock_is_in_project = lock.cached_path(identity), False

    def _choose_cuda(self, asked: list[str]) -> None:
        target = self.request.target
        self.cuda_is_auto = not asked or asked[-1] == "auto"
        if not self.cuda_is_auto:
            self.cuda = asked[-1]
            return
        last = cuda_choice.last_choice(self.lock_path, target) if self.follows_cache else None
        self.cuda = cuda_choice.choose(target, [] if self.request.update else self.variants(), last)

    def _gpu_constraints(self) -> list[str]:
        """Hold cuDNN back for old GPUs, unless the project names one. fit.check judges that."""
        is_ours_to_choose = self.cuda != "none" and gpus.CUDNN not in self.requirements.mentioned
        has_old_gpus = gpus.too_old_for_new_cudnn(self.request.target)
        return [gpus.OLD_CUDNN] if is_ours_to_choose and has_old_gpus else []

    def _fit_to_conda_forge(self, chain: list[tuple[recipe.RecipeFile, recipe.Recipe]]) -> None:
        """Fit conda files to conda-forge, unless a released lock has solved them as written."""
        if not self.requirements.conda_changes:
            return
        if all(variant.inputs != self.package_inputs() for variant in self.variants()):
            from ctk.images.requirements.conda import forge

            forge.apply(self.requirements, has_gpus=self.cuda != "none")
            if not self.python:  # torch may now come from pip
                self._choose_python(chain)

    def _add_git(self) -> None:
        """Trackers and training scripts call git for the commit. Another base may have no apt."""
        if self.python and not self.has_own_base:
            self.apt_steps.insert(0, ["git"])

    def _add_common_tests(self, chain: list[tuple[recipe.RecipeFile, recipe.Recipe]]) -> None:
        extends_built_in = any(file.is_built_in for file, _ in chain)
        self.needs_certificates = extends_built_in or not self.has_own_base
        if self.needs_certificates:
            self.built_in_tests.append(CERTIFICATES_TEST)
        if self.requirements.wants_pip:
            self.built_in_tests.append(torch_family.IMPORT_TEST)

    def _add(self, file: recipe.RecipeFile, parsed: recipe.Recipe) -> None:
        if parsed.base:
            is_file = parsed.base.endswith(".sif") and "://" not in parsed.base
            self.base = str(file.folder / parsed.base) if is_file else parsed.base.strip()
        groups = [parsed, parsed.gpu] if parsed.gpu and self.cuda != "none" else [parsed]
        texts = " ".join([*parsed.conda, *parsed.pip])
        self.follows_cuda |= parsed.gpu is not None or "{cuda" in texts
        for group in groups:
            if filled := [self._fill(spec) for spec in group.conda]:
                from ctk.images.requirements.conda import specs

                self.requirements.conda += specs.normalized(filled, f"{file.where}: conda")
            for line in group.pip:
                pip_lines.add(
                    self.requirements, self._fill(line), file.folder, f"{file.where}: pip"
                )
        for name in parsed.requirements:
            project_files.read(self.requirements, file.folder / name)
        self._add_apt([name for group in groups for name in group.apt])
        self.run += parsed.run
        (self.built_in_tests if file.is_built_in else self.own_tests).extend(parsed.test)
        if parsed.test_timeout:
            self.test_seconds = units.parse_seconds(parsed.test_timeout)
        self.env |= parsed.env
        self.files |= parsed.files
        self.activate += [parsed.activate] if parsed.activate else []

    def _add_apt(self, names: list[str]) -> None:
        if new := set(names) - set(self.apt_names()):
            self.apt_steps.append(sorted(new))

    def _fill(self, text: str) -> str:
        cuda = gpus.DEFAULT_CUDA if self.cuda == "none" else self.cuda
        filled = text.replace("{cuda}", cuda).replace("{cuda_major}", cuda.partition(".")[0])
        # uv would pass over the extra, and JAX would use the CPU.
        if filled != text and filled == "jax[cuda11]":
            raise UsageError(
                f"JAX has no build for CUDA {cuda}. It needs CUDA 12, and so driver "
                f"{gpus.oldest_driver('12')} and GPUs of compute capability 5.0 or later.",
                'Use a newer driver or newer GPUs, or set cuda = "none" to run on the CPU.',
            )
        return filled

    def _choose_python(self, chain: list[tuple[recipe.RecipeFile, recipe.Recipe]]) -> None:
        asked = [parsed.python for _, parsed in chain if parsed.python]
        if asked:
            self.python = asked[-1]
        elif self.requirements.wants_pip and (self.requirements.conda or not self.has_own_base):
            self.possible_pythons = self._keeping_locked_python(allowed_pythons(self.requirements))
            self.python = self.possible_pythons[0]
        if self.python:
            self.requirements.pip.append("pip")  # for `run` steps, and for `pip list`

    def _keeping_locked_python(self, allowed: list[str]) -> list[str]:
        """A project's lock keeps its Python. The cache's gives way to new pins."""
        variants = filter(None, [self.inherited, *self.variants()])
        specs = [spec for variant in variants for spec in variant.conda_specs]
        locked = next((python for python in allowed if f"python={python}" in specs), None)
        if locked and (self.lock_is_in_project or self.inherited):
            return [locked]
        return sorted(allowed, key=lambda python: python != locked)

    def _base_identity(self) -> str:
        if not self.base.startswith("/"):
            return without_credentials(self.base)
        if not userfiles.checked_path(Path(self.base)).is_file():
            raise UsageError(f"the base image {self.base} does not exist.")
        return digests.of_large_file(Path(self.base))


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return without_credentials(value) if isinstance(value, str) else value
