"""The files that make a tree of packages an Apptainer image: its environment and its metadata."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from ctk.common import shell
from ctk.images.recipes.plan import BuildPlan
from ctk.images.sif.inspection import USUAL_PATH

PREFIX = "/opt/env"
# `--nv` brings the host's OpenGL libraries, which may need a newer glibc than the image has. Links
# to the image's own stand earlier on the path, and the loader passes over those that lead nowhere.
GRAPHICS_FOLDER = "/.singularity.d/graphics"
_GRAPHICS_LIBRARIES = (
    *("libEGL.so.1", "libGL.so.1", "libGLESv1_CM.so.1", "libGLESv2.so.2"),
    *("libGLX.so.0", "libGLdispatch.so.0", "libOpenGL.so.0"),
)

RUNSCRIPT = """\
#!/bin/sh
[ "$#" -gt 0 ] || set -- /bin/bash
exec "$@"
"""

# Apptainer applies --env and APPTAINERENV_ variables right after a script of this name.
BASE_SCRIPT = """\
#!/bin/sh
export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs"
export PS1="Apptainer> "
"""

_ACTIVATE_CONDA = """\
# Apptainer's built-in shell cannot run conda's hooks, so bash does, and reports what they set.
# shellcheck disable=SC2016
eval "$(/bin/bash -c '
declare -A before
for name in $(compgen -e); do before[$name]=${!name}; done
for hook in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$hook"; done > /dev/null 2>&1
for name in $(compgen -e); do
    [[ ${before[$name]-} == "${!name}" ]] || echo "export $name=${!name@Q}"
done')\""""

_INHERIT = """\
# While these scripts run, Apptainer keeps the caller's variables aside, in __exported_env__.
ctk_inherit() {
    case $ctk_newline${__exported_env__:-} in
    *"$ctk_newline$1="*)
        ctk_value=$ctk_newline$__exported_env__
        ctk_value=${ctk_value#*"$ctk_newline$1="}
        export "$1=${ctk_value%%"$ctk_newline"*}"
        ;;
    esac
}
ctk_newline='
'
"""


def environment_script(plan: BuildPlan) -> str:
    """Write the script that sets `env`. Only a variable's own name expands, as in "/x:$PATH"."""
    lines = [f'export PATH="${{PATH:-{USUAL_PATH}}}"', 'export LANG="${LANG:-C.UTF-8}"']
    if plan.python or plan.requirements.wants_pip or plan.requirements.conda:
        lines += [f'export PATH="{PREFIX}/bin:$PATH"', "export PYTHONNOUSERSITE=1"]
    if plan.requirements.conda:
        lines += [f"export CONDA_PREFIX={PREFIX}", _ACTIVATE_CONDA]
    for name, value in plan.env.items():
        parts = re.split(rf"\${name}\b|\$\{{{name}\}}", value)
        # Not shell.quote: Apptainer's built-in shell misreads its backslashes.
        quoted = (shlex.quote(part) if part else "" for part in parts)
        lines.append(f"export {name}=" + f'"${{{name}:-}}"'.join(quoted))
    earlier = "${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}"
    lines.append(f'export LD_LIBRARY_PATH="{earlier}{GRAPHICS_FOLDER}"')
    return "\n".join(lines) + "\n"


def graphics_libraries(plan: BuildPlan) -> list[str]:
    """Return what the links in GRAPHICS_FOLDER lead to."""
    cpu = plan.request.target.arch.replace("ppc64le", "powerpc64le")
    return [f"/usr/lib/{cpu}-linux-gnu/{name}" for name in _GRAPHICS_LIBRARIES]


def activation_script(plan: BuildPlan) -> str:
    """Write the script for `activate`. It sees the variables of whoever starts the container."""
    code = "\n".join(block.strip("\n") for block in plan.activate)
    names = sorted(set(re.findall(r"\$\{?([A-Z][A-Z0-9_]*)", code)) - {"PATH", "LD_LIBRARY_PATH"})
    inherits = "".join(f'[ -n "${{{name}:-}}" ] || ctk_inherit {name}\n' for name in names)
    return f"{_INHERIT}{inherits}\n{code}\n" if code else ""


def test_script(plan: BuildPlan) -> str:
    return "".join(f"{shell.join(bash_strict(test))}\n" for test in plan.tests)


def bash_strict(script: str) -> list[str]:
    """Return the command for one of a recipe's `run` steps or tests."""
    return ["/bin/bash", "-e", "-o", "pipefail", "-c", script]


def write(tree: Path, path: str, text: str) -> None:
    file = tree / path.lstrip("/")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    file.chmod(0o755 if text.startswith("#!") else 0o644)
