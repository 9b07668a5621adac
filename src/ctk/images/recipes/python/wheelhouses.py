"""Offers local folders of wheels to uv's resolver, so that it need not unpack them.

To hash a wheel that no index describes, uv unpacks it into its cache: gigabytes, for PyTorch. So
it is given a page on which each wheel has a token for a hash, and ctk hashes the chosen ones.
"""

from __future__ import annotations

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ctk.images import digests
from ctk.images.recipes.lock import PipPin

_OPTION = "--find-links="


class Wheelhouses:
    def __init__(self, options: list[str], scratch: Path) -> None:
        self._scratch = scratch
        self._wheels: dict[str, Path] = {}  # by token
        self.options = [self._as_page(option) for option in options]

    def put_real_hashes(self, pins: list[PipPin]) -> None:
        tokens = [token for pin in pins for token in pin.hashes if token in self._wheels]
        with ThreadPoolExecutor() as pool:
            hashes = pool.map(digests.of_large_file, [self._wheels[token] for token in tokens])
            real = dict(zip(tokens, hashes, strict=True))
        for pin in pins:
            pin.hashes = sorted({real.get(token, token) for token in pin.hashes})

    def _as_page(self, option: str) -> str:
        url = urlsplit(option.removeprefix(_OPTION))
        folder = Path(unquote(url.path))
        if not (option.startswith(_OPTION) and url.scheme == "file" and folder.is_dir()):
            return option
        page = self._scratch / f"{os.urandom(8).hex()}.html"
        page.write_text("".join(self._link(file) for file in sorted(folder.iterdir())))
        return _OPTION + page.as_uri()

    def _link(self, file: Path) -> str:
        if file.suffix != ".whl":
            return f'<a href="{file.as_uri()}"></a>\n'
        token = hashlib.sha256(bytes(file)).hexdigest()
        self._wheels[f"sha256:{token}"] = file
        return f'<a href="{file.as_uri()}#sha256={token}"></a>\n'
