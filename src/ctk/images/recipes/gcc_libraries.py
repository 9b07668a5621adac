"""Makes the system and conda share one libstdc++: the newer, which also serves the older's users.

A process holds only the copy that it loaded first. Wheels load the system's and conda's packages
load their own, so `import pyarrow` could break a later `import scipy`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from ctk.images.recipes.layers import Layer
from ctk.images.recipes.startup import PREFIX
from ctk.images.sif import squashtools

_LIBRARIES = ("libstdc++.so.6", "libgcc_s.so.1")  # the first needs the second of its own release
_SYSTEM = r"/usr/lib64|/usr/lib/[^/\n]+-linux-gnu"

# The same for a definition file, where the files can be looked at.
SCRIPT = f"""\
newest() {{ find "$@" -maxdepth 2 -name 'libstdc++.so.6.0.*[0-9]' -printf '%f %h\\n' | sort -V; }}
mapfile -t copies < <(newest /usr/lib /usr/lib64 {PREFIX}/lib 2>/dev/null | cut -d ' ' -f 2)
for folder in "${{copies[@]}}"; do
    [ "$folder" != "${{copies[-1]}}" ] || continue
    for name in {" ".join(_LIBRARIES)}; do
        [ ! -e "${{copies[-1]}}/$name" ] || ln -sf "${{copies[-1]}}/$name" "$folder/$name"
    done
done"""


def write_links(tree: Path, layers: Sequence[Layer]) -> None:
    """Write into `tree` the links that replace the older copy in these layers."""
    listing = "".join(squashtools.list_paths(layer.file, offset=0) for layer in layers)
    for link, target in links(listing).items():
        (tree / link[1:]).parent.mkdir(parents=True, exist_ok=True)
        (tree / link[1:]).symlink_to(target)


def links(listing: str) -> dict[str, str]:
    pattern = rf"(?m)^({_SYSTEM}|{PREFIX}/lib)/libstdc\+\+\.so\.6\.0\.(\d+)$"
    copies = sorted((int(release), folder) for folder, release in re.findall(pattern, listing))
    if not copies:
        return {}
    newest = PurePosixPath(copies[-1][1])
    return {
        f"{folder}/{name}": str(newest / name)
        for _, folder in copies
        for name in _LIBRARIES
        if folder != str(newest) and f"{newest / name}\n" in listing
    }
