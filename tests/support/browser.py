"""A real browser that can reach only the loopback."""

import os
import subprocess


def page_in_browser(url, folder, *options):
    """Return the page's HTML once its scripts have run. `folder` takes the browser's files."""
    return subprocess.run(
        [
            *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            *(f"--user-data-dir={folder}", "--virtual-time-budget=60000", *options),
            *("--dump-dom", url),
        ],
        capture_output=True,
        text=True,
        check=True,
        timeout=300,
        env=os.environ | {"TMPDIR": "/dev/shm", "HOME": str(folder)},  # short, for a socket
    ).stdout
