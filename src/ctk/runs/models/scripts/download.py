"""Runs in the job's image, so it suits old versions of Python and of huggingface_hub.

The order is on stdin. Each piece is written to its place in /.ctk/BLOB.part, which cache.sh checks.
"""

import json
import os
import signal
import sys
from typing import Any

SECONDS_TO_CONNECT = 15


def report(what: object) -> None:
    print("ctk-model", what, flush=True)


class Reporting:
    """A file that reports how much is written to it."""

    def __init__(self, file: Any) -> None:
        self.file = file

    def write(self, data: bytes) -> None:
        self.file.write(data)
        report(len(data))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.file, name)


def give_up(*_: object) -> None:
    sys.exit("it has no route to Hugging Face.")


def main() -> None:
    order = json.load(sys.stdin)
    try:
        from huggingface_hub import file_download, get_hf_file_metadata
    except ImportError:
        sys.exit("the image has no huggingface_hub.")

    token = order["token"]
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_TO_CONNECT)  # a firewall may drop packets, and the library tries again
    try:
        get_hf_file_metadata(order["pieces"][0][0], token=token or False)
    except Exception as error:
        sys.exit("it does not reach Hugging Face ({}).".format(" ".join(str(error).split())[:200]))
    signal.alarm(0)
    report("connected")

    headers = {"authorization": "Bearer " + token} if token else {}
    for url, blob, offset in order["pieces"]:
        descriptor = os.open("/.ctk/" + blob + ".part", os.O_WRONLY | os.O_CREAT, 0o666)
        with os.fdopen(descriptor, "wb") as file:
            file.seek(offset)
            reporting: Any = Reporting(file)
            file_download.http_get(url, reporting, resume_size=offset, headers=headers)
    report("done")


if __name__ == "__main__":
    main()
