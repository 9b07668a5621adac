"""Gives the image for a request: from the store if its inputs are unchanged, else built."""

from __future__ import annotations

from pathlib import Path

from ctk.common.errors import CtkError, UsageError
from ctk.common.image import Image
from ctk.images import build_cache, compressions, digests, repacking, sources, store
from ctk.images.recipes import own_packages
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.recipe import RecipeFile
from ctk.images.request import Request


def build(request: Request) -> Image:
    check_options(request)
    source = sources.classify(request)
    if source.recipe:
        image = _from_recipe(source, source.recipe)
        return store.tag(image, source.name, source.owner, is_for_run=request.asked_by == "run")
    if source.kind == "stored":
        image = _stored(source)
        if request.asked_by != "rerun":
            store.keep(image.digest)
        image = repacking.for_target(image, request)
        image = image.model_copy(update={"name": source.name})
        return store.tag(image, source.name, source.owner) if request.name else image
    from ctk.images.imported import importer

    image = importer.build(source.kind, source.request).model_copy(update={"name": source.name})
    return store.tag(repacking.for_target(image, request), source.name, source.owner)


def check_options(request: Request) -> None:
    if request.locked and request.update:
        raise UsageError("--locked keeps the lock and --update changes it.", "Pass only one.")


def has_work(source: sources.Source) -> bool:
    """Say whether `build` would build or convert, and not only find or copy an image."""
    request = source.request
    if source.recipe:
        plan = BuildPlan.make(source.recipe, request)
        compression = compressions.choose(request.compression, request.target)
        return request.update or not build_cache.find(digests.of_data(plan.key(), compression))
    from ctk.images.imported import importer

    return source.kind != "stored" and importer.has_work(source.kind, request)


def packages_beside(request: Request) -> dict[str, Path]:
    """Return the recipe's packages outside the project, by their place in the workspace."""
    if not _may_name_folders(request) or not (source := sources.classify(request)).recipe:
        return {}
    return own_packages.beside_the_project(
        BuildPlan.make(source.recipe, source.request).own_packages
    )


def is_for_one_script(request: Request) -> bool:
    """Say whether the image follows from the script, so that another script may need another."""
    script = request.script
    if request.source or request.project.config.image is not None or not script:
        return False
    from ctk.images.requirements import infer, project_files

    has_metadata = script.is_file() and project_files.script_metadata(script) is not None
    return has_metadata or not infer.is_from_a_file(request.project, script)


def _may_name_folders(request: Request) -> bool:
    if request.source is not None:
        return request.source.lower().endswith(".toml")
    if request.project.config.image is not None:
        return True
    from ctk.images.requirements import infer

    # Following a script's imports is slow, and never leads outside the project.
    return infer.is_from_a_file(request.project, request.script)


def definition(request: Request) -> str:
    """Return the definition file with which plain `apptainer build` makes the same image."""
    source = sources.classify(request)
    if source.recipe:
        from ctk.images.recipes import definition

        plan = BuildPlan.make(source.recipe, source.request)
        return definition.render(plan, plan.fresh_pins(), mirrors=True)
    if source.kind == "stored":
        return f"Bootstrap: localimage\nFrom: {_stored(source).path}\n"
    if source.kind == "cluster":
        return f"Bootstrap: localimage\nFrom: {source.request.source}\n"
    from ctk.images.imported import importer

    return importer.definition(source.kind, source.request)


def inputs_key(request: Request) -> str:
    """Return a digest of the inputs, a committed lock among them. Any machine computes the same."""
    source = sources.classify(request)
    if source.recipe:
        plan = BuildPlan.make(source.recipe, source.request, follows_cache=False)
        return digests.of_data(plan.key(with_lock=plan.lock_is_in_project), request.compression)
    if source.kind == "stored":
        return digests.of_data(source.request.source, request.compression)
    from ctk.images.imported import importer

    return importer.inputs_key(source.kind, source.request)


def _from_recipe(source: sources.Source, recipe: RecipeFile) -> Image:
    request = source.request
    plan = BuildPlan.make(recipe, request)
    plan.check_lock()
    compression = compressions.choose(request.compression, request.target)

    def cached() -> Image | None:
        return (
            None if request.update else build_cache.find(digests.of_data(plan.key(), compression))
        )

    if not (image := cached()):
        inputs = digests.of_data(plan.key(with_lock=False), compression)
        with build_cache.lock(inputs, waiting_for=f"another build of {source.name}"):
            plan = BuildPlan.make(recipe, request)  # that other build may have written the lock
            if not (image := cached()):
                from ctk.images.recipes import builder

                known = store.known_digests()  # other inputs may have given the same image
                image = builder.build(plan, source.name, compression)
                if request.asked_by == "run" and image.digest not in known:
                    store.note_made_by_run(image.digest, request.project.root)
                build_cache.add(
                    digests.of_data(plan.key(), compression), image
                )  # with the new lock
    plan.save_cuda_choice()
    return image


def _stored(source: sources.Source) -> Image:
    if image := store.find(source.request.source or ""):
        return image
    raise CtkError(f"the image '{source.name}' is no longer in the store.", "Build it again.")
