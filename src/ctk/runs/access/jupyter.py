"""What JupyterLab needs both in a job of its own and inside another."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from pathlib import Path

from ctk.clusters.cluster import Cluster
from ctk.common import stored
from ctk.common.errors import CtkError
from ctk.common.image import Image

PACKAGE = "jupyterlab"
PORT_LINE = re.compile(rb"ctk: notebook port (\d+)\s")
OPEN_ADVICE = (
    "Run `ctk notebook` again. If this comes back, look in ~/.jupyter and in the image for "
    "code or an extension that turns authentication off."
)
_START = Path(__file__).with_name("scripts") / "start_jupyter.py"
_REFUSALS = (401, 403)
_SECONDS_TO_ANSWER = 300


class Notebook(stored.Record):
    id: str  # of its run
    url: str

    @classmethod
    def at(cls, address: str, token: str, run_id: str) -> Notebook:
        return cls(id=run_id, url=f"http://{address}/lab?token={token}")


def command(cluster: Cluster, *flags: str) -> list[str]:
    return ["python", "-c", _START.read_text("utf-8"), cluster.scheduler.listen_address, *flags]


def require_in(image: Image) -> None:
    if PACKAGE not in image.packages:
        raise CtkError(f"image '{image.name}' has no {PACKAGE}.", "Add it to the image.")


def find_danger(address: str, pause: Callable[[], object], next_step: str) -> str | None:
    """Ask for the files as a stranger, once JupyterLab answers. Return None if it refuses."""
    import requests

    end = time.monotonic() + _SECONDS_TO_ANSWER
    with requests.Session() as session:
        session.trust_env = False  # a proxy cannot reach the tunnel, and ~/.netrc may have a login
        while time.monotonic() < end:
            try:
                url = f"http://{address}/api/contents"
                status = session.get(url, timeout=5, allow_redirects=False).status_code
            except requests.RequestException:
                pause()
                continue
            if status in _REFUSALS:
                return None
            return (
                f"JupyterLab did not refuse a request with no token (HTTP {status}), so other "
                "accounts could use it as you."
            )
    raise CtkError("JupyterLab does not answer.", next_step)
