"""Lets the tests' projects share what the import check has learnt about an image."""

import os
from contextlib import contextmanager, suppress

from ctk.common.project import project_key
from support.layout import CACHE

POOL = CACHE / "shared-checks"


@contextmanager
def shared(laptop):
    """Start with earlier tests' surveys of images and trials of PyTorch, and add this test's.

    Each file depends on an image's digest, and ctk uses it only where it still holds.
    """
    own = CACHE / "ctk/checks" / project_key(laptop.project)
    laptop.run(["mkdir", "-p", own, POOL])
    with suppress(FileNotFoundError):  # another test's `ctk gc` may take the folder
        for path in POOL.iterdir():
            with suppress(FileExistsError):  # the test's own set-up may have run a check already
                os.link(path, own / path.name)
    yield
    with suppress(FileNotFoundError):
        trials = [path for path in own.glob("imports-*") if '"torch ' in path.read_text()]
        for path in (*own.glob("survey-*"), *trials):
            path.replace(POOL / path.name)
