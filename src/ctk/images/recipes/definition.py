"""Writes a recipe as a definition file, from which plain `apptainer build` makes the same image."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ctk.common import shell, stored
from ctk.images import tools
from ctk.images.embedded import EMBEDDED_PATH
from ctk.images.recipes import base, gcc_libraries, lock, startup
from ctk.images.recipes.certificates import CERTIFICATES_TEST, NETWORK_PACKAGES
from ctk.images.recipes.plan import BuildPlan
from ctk.images.recipes.python import install_list
from ctk.images.recipes.python.install_list import InstallList
from ctk.images.recipes.python.toolchain import COMPILERS
from ctk.images.recipes.startup import PREFIX
from ctk.images.requirements.model import without_credentials

_WORK = "/opt/ctk-build"
# An account with no subordinate ids, on a host with no fakeroot, builds as a root that can neither
# become another user nor give a file away. apt is told not to try the one, and the image's own
# fakeroot pretends the other.
_AS_ROOT = f"""\
export DEBIAN_FRONTEND=noninteractive APT_CONFIG={_WORK}/apt.conf
echo 'APT::Sandbox::User "root"; APT::Install-Recommends "false";' > $APT_CONFIG
update_once() {{ [ -e {_WORK}/updated ] || {{ apt-get update && touch {_WORK}/updated; }}; }}
as_root() {{
    if chown 1 $APT_CONFIG 2>/dev/null || [ ! -e /usr/bin/apt-get ]; then "$@"; return; fi
    [ -e /usr/bin/fakeroot ] || {{ update_once && apt-get install --yes fakeroot; }}
    FAKEROOTDONTTRYCHOWN=1 /usr/bin/fakeroot -- "$@"
}}
apt_install() {{ update_once && as_root apt-get install --yes -o Acquire::Retries=3 "$@"; }}
"""
_IN_TIME = """\
in_time() {
    [ ! -e /usr/bin/timeout ] || set -- /usr/bin/timeout --kill-after=10 "$seconds" "$@"
    "$@" </dev/null && return || status=$?
    [ $status != 124 ] || echo "A test took over $seconds s. Raise the recipe's test_timeout."
    exit $status
}
"""
_END = "CTK_END"
# What Apptainer would take for a section, a stage or a build argument, wherever it stands.
_SYNTAX = re.compile(rf"(?im)^\s*(?:%|bootstrap:)|\{{\{{|^{_END}$")
_INSTALL_CONDA = f"""\
import asyncio, os, sys, rattler
channels, specs = sys.argv[1].split(), sys.argv[2:]
async def install():
    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(channels, specs, virtual_packages=system)
    await rattler.install(records, "{PREFIX}", show_progress=False)
asyncio.run(install())
os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
"""


def render(plan: BuildPlan, variant: lock.Variant | None, *, mirrors: bool) -> str:
    """Write the definition file, with the pins of `variant` if there are fresh ones.

    It names this machine's mirrors only if `mirrors` is set.
    """
    plan = plan.with_needs(variant)
    uri = base.address(plan, variant, mirror=mirrors)
    scheme, _, address = uri.partition(":") if uri[0] != "/" else ("localimage", "", uri)
    wanted = (
        install_list.of_pins(plan, variant, mirror=mirrors)
        if variant
        else install_list.of_plan(plan)
    )
    requirements = wanted.requirements
    copies = {url: _in_build(url) for url in re.findall(r"file://\S+", "\n".join(requirements))}
    for url, copy in copies.items():
        requirements = [line.replace(url, f"file://{copy}") for line in requirements]
    sections = {
        "%files": [f'"{unquote(urlsplit(url).path)}" "{copy}"' for url, copy in copies.items()],
        "%post -c /bin/bash": [
            "set -e -o pipefail",
            f"mkdir -p /workspace /outputs /data /.ctk {_WORK}",
            *_system(plan),
            *_packages(plan, variant, replace(wanted, requirements=requirements)),
            f"mkdir -p {startup.GRAPHICS_FOLDER}",
            _command(["ln", "-sf", *startup.graphics_libraries(plan), startup.GRAPHICS_FOLDER]),
            *(line for path, text in _files(plan).items() for line in _write(path, text)),
            *(f". /.singularity.d/env/{name}" for name in ["92-ctk.sh"] if plan.run),
            *(f"as_root {_command(startup.bash_strict(step))}" for step in plan.run),
            f"[ ! -e {_WORK}/updated ] || rm -rf /var/lib/apt/lists/*",
            f"rm -rf {_WORK}",
        ],
        "%test": _tests(plan),
    }
    head = f"Bootstrap: {scheme}\nFrom: {address.removeprefix('//')}\n"
    # The lines of a here-document stay as they are, so only a command's first line is indented.
    bodies = {
        title: "".join(f"    {line}\n" for line in lines) for title, lines in sections.items()
    }
    return head + "".join(f"\n{title}\n{body}" for title, body in bodies.items() if body)


def _system(plan: BuildPlan) -> list[str]:
    lines = _AS_ROOT.splitlines()
    if plan.needs_certificates:
        lines.append(f"{CERTIFICATES_TEST} || apt_install {shell.join(NETWORK_PACKAGES)}")
    if plan.apt_steps:
        lines.append(f"apt_install {shell.join(plan.apt_names())}")
    return lines


def _packages(plan: BuildPlan, variant: lock.Variant | None, wanted: InstallList) -> list[str]:
    if not _has_packages(plan):
        return []
    specs = [*([f"python={plan.python}"] if plan.python else []), *plan.requirements.conda]
    if variant:
        specs = [pin.spec for pin in variant.conda]
    lines = [f"export XDG_CACHE_HOME={_WORK}/cache"]
    if specs:
        channels = " ".join(dict.fromkeys([*plan.requirements.channels, "conda-forge"]))
        cuda = "" if plan.cuda == "none" else plan.cuda
        lines += [
            "# Debian's Python only fetches the installers.",
            "apt_install --mark-auto python3-pip",
            f"/usr/bin/python3 -m pip install --target {_WORK} "
            + _command([tools.RATTLER, tools.UV]),
            *_write(f"{_WORK}/install_conda.py", _INSTALL_CONDA),
            f"CONDA_OVERRIDE_CUDA={cuda} /usr/bin/python3 {_WORK}/install_conda.py "
            + _command([without_credentials(channels), *specs]),
            "as_root apt-get autoremove --yes --purge",
        ]
    else:
        lines.append(f"python3 -m pip install --target {_WORK} {_command([tools.UV])}")
    python = f"{PREFIX}/bin/python" if specs else "python3"
    install = f"{_WORK}/bin/uv pip install --python {python} --break-system-packages"
    if wanted.requirements:
        options = [*wanted.options, *plan.requirements.options]
        files = {"requirements": wanted.requirements, "constraints": wanted.constraints}
        for name in filter(files.get, files):
            lines += _write(f"{_WORK}/{name}.txt", "".join(f"{line}\n" for line in files[name]))
            options.append(f"--{name}={_WORK}/{name}.txt")
        words = ["--compile-bytecode", *map(without_credentials, options)]
        lines.append(f"{install} {_command(words)}")
    if wanted.built_last:
        lines += [
            "# These import torch to build. For their CUDA kernels, the base has to have nvcc.",
            f"apt_install {shell.join(COMPILERS)}",
            f"{install} 'setuptools<81' wheel packaging psutil",
            *_write(f"{_WORK}/last.txt", "".join(f"{line}\n" for line in wanted.built_last)),
            f"{install} --no-deps --no-build-isolation --requirements={_WORK}/last.txt",
        ]
    if specs:
        lines.append(gcc_libraries.SCRIPT)
    if paths := [package.import_path for package in plan.own_packages]:
        lines.append("# Only ctk also installs these packages' metadata, scripts and extensions.")
        site = f"$({python} -c 'import site; print(site.getsitepackages()[0])')"
        lines.append(f"printf '%s\\n' {_command(paths)} > \"{site}/ctk-workspace.pth\"")
    return lines


def _tests(plan: BuildPlan) -> list[str]:
    tests = [f"in_time {_command(startup.bash_strict(test))}" for test in plan.tests]
    script = "".join(f"{line}\n" for line in [f"seconds={plan.test_seconds}", _IN_TIME, *tests])
    # Apptainer gives this section to sh, which cannot read all of bash's quoting.
    return [f"/bin/bash <<'{_END}'\n{script}{_END}"] if tests else []


def _has_packages(plan: BuildPlan) -> bool:
    return bool(plan.requirements.wants_pip or plan.requirements.conda)


def _in_build(url: str) -> str:
    return f"{_WORK}/{Path(urlsplit(url).path).name}"


def _files(plan: BuildPlan) -> dict[str, str]:
    scripts = {
        "/.singularity.d/env/92-ctk.sh": startup.environment_script(plan),
        "/.singularity.d/env/99-ctk.sh": startup.activation_script(plan),
        f"/{EMBEDDED_PATH}": json.dumps({"format": stored.FORMAT, "recipe": plan.redacted_recipe})
        + "\n",
    }
    return {**{path: text for path, text in scripts.items() if text}, **plan.files}


def _write(path: str, text: str) -> list[str]:
    install = _command(["install", "-D", "-m", "755" if text[:2] == "#!" else "644", "/dev/stdin"])
    install += f" {_command([path])}"
    if _SYNTAX.search(text) or not text.endswith("\n"):
        return [f"printf %s {_command([text])} | {install}"]
    return [f"{install} <<'{_END}'\n{text}{_END}"]


def _command(words: list[str]) -> str:
    """Quote a command on one line, with no `{{`, which Apptainer reads as a build argument."""
    quoted = map(shell.quote, words)
    return " ".join(
        re.sub(r"\{(?=\{)", r"\\173" if word.startswith("$'") else "{''", word) for word in quoted
    )
