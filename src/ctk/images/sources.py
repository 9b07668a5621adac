"""Works out what a SOURCE is: a recipe, a stored image, one to import, or one on the cluster."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from ctk.common import userfiles
from ctk.common.errors import UsageError, suggest
from ctk.common.project import CONFIG_NAME, Project
from ctk.images import built_ins, names, store
from ctk.images.recipes import recipe
from ctk.images.request import Request

Kind = Literal["recipe", "stored", "dockerfile", "definition", "sif", "uri", "cluster"]

CLUSTER_PREFIX = "cluster:"

_DOCKERFILE = re.compile(r"(?:^|\.)(?:docker|container)file(?:$|[._-])", re.IGNORECASE)


@dataclass(frozen=True)
class Source:
    kind: Kind
    request: Request  # its `source` is an absolute path, a URI, a digest or a path on the cluster
    name: str
    owner: Path | None = None  # the project in which the name holds
    recipe: recipe.RecipeFile | None = None


class _SourceTable(userfiles.Settings):
    """An [image] table that names a SOURCE."""

    source: str
    build_args: dict[str, str | int] = Field(default_factory=dict)
    stage: str | None = None
    context: str | None = None


def classify(request: Request) -> Source:
    project = request.project
    if request.source is not None:
        source = _named(request, request.source, Path.cwd())
    elif project.config.image is not None:
        source = _from_table(request, _completed(request, project.config.image), is_written=True)
    else:
        from ctk.images.requirements import infer

        table = infer.table(project, request.script, request.service_script)
        source = _from_table(request, table, is_written=False)
    if source.recipe and (request.build_args or request.stage or request.context):
        raise UsageError("--build-arg, --target and --context mean nothing for a recipe.")
    if source.recipe and request.extra_pip:
        source = replace(source, name="+".join((source.name, *request.extra_pip)))
    return replace(source, name=request.name, owner=project.root) if request.name else source


def path_on_cluster(request: Request) -> str | None:
    """Return the PATH of cluster:PATH. This is quick, since it infers no recipe."""
    named = str(request.source or (request.project.config.image or {}).get("source"))
    if not (named.startswith(CLUSTER_PREFIX) or named.endswith(CONFIG_NAME)):
        return None
    source = classify(request)
    return source.request.source if source.kind == "cluster" else None


def _completed(request: Request, table: dict[str, Any]) -> dict[str, Any]:
    """Choosing an extra takes one line in ctk.toml, also where the rest is inferred."""
    if "source" in table or not (table.get("extras") or table.get("groups")):
        return table
    from ctk.images.requirements import infer

    return infer.completed(request.project, table, request.script)


def _from_table(request: Request, table: dict[str, Any], *, is_written: bool) -> Source:
    project, root = request.project, request.project.root
    where = f"{project.config_path} [image]" if is_written else "the inferred recipe"
    if "source" not in table:
        lock = root / "ctk.lock" if is_written else None
        file = recipe.RecipeFile(table, where, folder=root, lock=lock)
        return Source("recipe", request, names.usable(root.name, "project"), root, file)
    named = userfiles.validate(_SourceTable, table, where=where)
    build_args = {name: str(value) for name, value in named.build_args.items()}
    request = replace(
        request,
        build_args={**build_args, **request.build_args},
        stage=request.stage or named.stage,
        context=request.context or (root / named.context if named.context else None),
    )
    return _named(request, named.source, root)


def _named(request: Request, text: str, folder: Path) -> Source:
    root = request.project.root
    if text.startswith(CLUSTER_PREFIX):
        return _on_cluster(request, text.removeprefix(CLUSTER_PREFIX))
    if names.URI.match(text):
        return Source("uri", replace(request, source=text), names.for_uri(text))
    if text in built_ins.names():
        return Source("recipe", request, text, None, recipe.built_in(text))
    path = userfiles.locate(text, folder)
    if path.is_file():
        return _from_file(request, path.parent.resolve() / path.name)
    if image := store.find(text, root):
        return Source("stored", replace(request, source=image.digest), image.name)
    if (path / "Dockerfile").is_file():
        return _from_file(request, path.resolve() / "Dockerfile")
    if "/" in text or path.suffix in (".toml", ".def", ".sif") or _DOCKERFILE.search(text):
        advice = f"For an image in a registry, write docker://{text}." if ":" in text else ""
        if not advice and path.suffix == ".sif" and text.startswith(("/", "~", "$")):
            advice = f"For a file on the cluster, write {CLUSTER_PREFIX}{text}."
        raise UsageError(f"there is no file {path}.", advice)
    known = {*built_ins.names(), *(image.name for image in store.images())}
    advice = suggest(text, known)
    if ":" in text and not text.startswith("sha256:"):
        advice = f"For an image in a registry, write docker://{text}."
    raise UsageError(f"'{text}' is not a built-in recipe, a stored image or a file.", advice)


def _on_cluster(request: Request, path: str) -> Source:
    if not path.startswith(("/", "~", "$")) or not path.isprintable():
        raise UsageError(
            f"{CLUSTER_PREFIX + path!r} does not say where the image is on the cluster.",
            f"Start the path with /, ~/ or a variable, as in '{CLUSTER_PREFIX}$SCRATCH/lab.sif'.",
        )
    if re.match(r"~[^/]", path):
        raise UsageError(
            f"ctk does not look up the home folder of {path.partition('/')[0]}.",
            "Give the image's absolute path.",
        )
    changes = (request.name, request.update, request.build_args, request.stage, request.context)
    if any(changes) or request.compression != "auto":
        raise UsageError(
            f"{CLUSTER_PREFIX}{path} is used as it is, so it takes no option of a build.",
            f"`ctk build {CLUSTER_PREFIX}PATH -o FILE.sif` gives you a copy of your own.",
        )
    return Source("cluster", replace(request, source=path), names.usable(Path(path).stem, "sif"))


def _from_file(request: Request, path: Path) -> Source:
    root = request.project.root
    if path.name == CONFIG_NAME:
        return classify(replace(request, source=None, project=Project.find(path.parent)))
    request = replace(request, source=str(path))
    suffix = path.suffix.lower()
    if suffix == ".toml":
        return Source("recipe", request, path.stem, root, recipe.from_file(path))
    if suffix in (".sif", ".simg"):
        return Source("sif", request, names.usable(path.stem, "sif"), root)
    if suffix == ".def" or path.name.startswith(("Apptainer", "Singularity")):
        return Source("definition", request, names.usable(path.stem, "def"), root)
    if _DOCKERFILE.search(path.name):
        parts = (path.parent.name, _DOCKERFILE.sub("", path.name), request.stage)
        name = names.usable("-".join(filter(None, parts)), "docker")
        return Source("dockerfile", request, name, root)
    raise UsageError(
        f"ctk cannot tell what {path} is.",
        "Give a recipe (.toml), a Dockerfile, a .def or a .sif. For a list of packages, write "
        f'requirements = "{path.name}" under [image] in {CONFIG_NAME}.',
    )
