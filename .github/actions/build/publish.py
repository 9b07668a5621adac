"""The action's work. It runs on the ctk of this same commit, so it may use ctk's internals."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ctk.common import messages, process
from ctk.common.errors import CtkError, UsageError
from ctk.common.project import Project
from ctk.common.target import Target
from ctk.images import build, sources
from ctk.images.recipes.plan import BuildPlan
from ctk.images.registry import artefacts
from ctk.images.registry.reference import Reference
from ctk.images.request import Request

NEWEST_DRIVER = "9999"

# Taken out of the environment at once, so that no build step inherits a secret.
INPUTS = {
    name.removeprefix("INPUT_").lower(): os.environ.pop(name).strip()
    for name in list(os.environ)
    if name.startswith("INPUT_")
}


def main() -> None:
    if INPUTS["push"] not in ("true", "false"):
        raise UsageError(f"the input `push` must be true or false, not '{INPUTS['push']}'.")
    is_pushing = INPUTS["push"] == "true"
    default_uri = f"oras://ghcr.io/{os.environ['GITHUB_REPOSITORY'].lower()}"
    destination = artefacts.destination(INPUTS["uri"] or default_uri)
    request = make_request()
    # A second tag, named after the inputs, is how a later run finds this image again.
    by_inputs = replace(destination, tag=f"inputs-{build.inputs_key(request)}")

    with logged_in(destination):
        published = already_published(by_inputs)
    outcome = "Already in the registry"
    if published is None:
        preparing = ["bash", str(Path(__file__).with_name("prepare-runner.sh"))]
        with messages.step("Preparing the runner"):
            os.environ.setdefault("CTK_HOME", process.run(preparing).stdout.strip())
        image = build.build(request)
        outcome = "Built and pushed" if is_pushing else "Built, and not pushed"
        with logged_in(destination):
            uri = artefacts.push(image, str(by_inputs)).uri if is_pushing else None
        published = artefacts.Published(uri or "", image.digest, image.size)
    if is_pushing:
        with logged_in(destination):
            artefacts.add_tag(published.uri, destination.tag)
    report(outcome, published)


def make_request() -> Request:
    """The runner has no GPU, but the image is for machines that do."""
    target = Target(name="the registry")
    request = Request(INPUTS["source"] or None, Project.find(), target, compression="gzip")
    recipe = sources.classify(request).recipe
    if not (recipe and recipe.lock and recipe.lock.exists()):
        return request
    # With cuda = "auto", build for the kind of machine that the lock was made for.
    kinds = (target, replace(target, driver=NEWEST_DRIVER), replace(target, has_gpus=False))
    choices = [replace(request, locked=True, target=kind) for kind in kinds]
    return next((it for it in choices if BuildPlan.make(recipe, it).locked()), choices[0])


def already_published(reference: Reference) -> artefacts.Published | None:
    try:
        return artefacts.look_up(str(reference))
    except CtkError:  # GHCR answers "denied", not "missing", before a package's first push
        return None


@contextmanager
def logged_in(destination: Reference) -> Iterator[None]:
    """The login exists only around calls to its own registry, never while a base is pulled."""
    username, password = INPUTS["username"], INPUTS["password"]
    if not password and destination.host == "ghcr.io":
        username, password = os.environ["GITHUB_ACTOR"], INPUTS["github_token"]
    before = dict(os.environ)
    if password:
        os.environ.update(APPTAINER_DOCKER_USERNAME=username, APPTAINER_DOCKER_PASSWORD=password)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def report(outcome: str, published: artefacts.Published) -> None:
    summary = f"### {outcome}\n\n{messages.size(published.size)}, `{published.digest}`\n"
    if published.uri:
        summary += f"\n```sh\nctk run --image {published.uri} train.py\n```\n"
    outputs = f"uri={published.uri}\ndigest={published.digest}\n"
    for variable, text in (("GITHUB_STEP_SUMMARY", summary), ("GITHUB_OUTPUT", outputs)):
        with Path(os.environ[variable]).open("a") as file:
            file.write(text)
    messages.say(f"{outcome}: {published.uri or published.digest}")


if __name__ == "__main__":
    try:
        main()
    except CtkError as error:
        messages.error(str(error))
        sys.exit(error.exit_code)
