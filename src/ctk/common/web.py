"""HTTP that outlasts a busy server or a dropped connection."""

from __future__ import annotations

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

# The pauses add up to 15 seconds.
_RETRY = Retry(
    total=5,
    connect=1,  # more would only keep a laptop that is offline waiting
    read=2,
    other=0,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=("GET", "HEAD"),
    respect_retry_after_header=False,  # a rate limit may ask for hours
    raise_on_status=False,
)


def session() -> requests.Session:
    """Return a session that repeats a GET or a HEAD after a temporary failure."""
    made = requests.Session()
    for scheme in ("http://", "https://"):
        made.mount(scheme, HTTPAdapter(max_retries=_RETRY))
    return made
