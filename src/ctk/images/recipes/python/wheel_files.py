"""Downloads a wheel and leaves it packed, which uv cannot do. Unpacking is work for a job."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import unquote, urlsplit

from ctk.common import userfiles
from ctk.common.errors import CtkError
from ctk.common.files import BLOCK_BYTES
from ctk.images import digests
from ctk.images.recipes import lock
from ctk.images.recipes.python import uv
from ctk.images.recipes.python.build_failures import NeedsBuild
from ctk.images.recipes.python.uv import Uv

_SECONDS_OF_SILENCE = 60


def download(runner: Uv, pin: lock.PipPin, folder: Path) -> bool:
    """Put the pin's wheel in `folder`. If this says no, uv has to fetch it, and knows more ways."""
    import requests

    from ctk.common import web

    if not (url := _address(runner, pin)):
        return False
    file = folder / Path(unquote(urlsplit(url).path)).name
    options = runner.state.indexes.for_requests()
    try:
        with (
            web.session() as session,
            session.get(url, stream=True, timeout=_SECONDS_OF_SILENCE, **options) as reply,
        ):
            digest = digests.write(file, reply.iter_content(BLOCK_BYTES), lambda count: None)
    except requests.RequestException:
        digest = ""
    if digest not in pin.hashes:  # such as an error page, for want of a login that only uv has
        file.unlink(missing_ok=True)
    return digest in pin.hashes


def _address(runner: Uv, pin: lock.PipPin) -> str | None:
    """Ask uv where the wheel is. Among several that suit, the choice is left to it."""
    if pin.needs_build or pin.url or len(pin.hashes) != 1:
        return None
    folder = runner.state.layers.new_folder()
    (wanted := folder / "in.txt").write_text(f"{pin.name}=={pin.version}", encoding="utf-8")
    found = folder / "pylock.toml"
    arguments: list[str | Path] = ["compile", wanted, "--no-deps", "--quiet", "-o", found]
    try:
        runner.on_host(arguments, what=f"finding {pin.name}", cache=uv.shared_cache())
    except (CtkError, NeedsBuild):
        return None
    packages = userfiles.read_toml(found).get("packages", [])
    urls = (wheel.get("url", "") for each in packages for wheel in each.get("wheels", []))
    return next((url for url in urls if url.startswith("http")), None)
