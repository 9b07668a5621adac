"""Serves TensorBoard on the loopback, only to those who know the secret start of its address.

It runs in TensorBoard's Python. The first line on stdin has the secret, which `ps` would show to
everyone if it were an argument. It prints its port, and ends when stdin does.
"""
# mypy: ignore-errors

import contextlib
import hmac
import logging
import os
import socket
import sys

from tensorboard import program
from werkzeug.serving import make_server

USUAL_PORT = 16006  # a browser keeps TensorBoard's settings for each port


def listen():
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def guarded(application, prefix):
    """The secret is no cookie, since a browser sends those to every port of a host."""

    def answer(request, start_response):
        start = request.get("PATH_INFO", "")[: len(prefix)]
        if hmac.compare_digest(start.encode(errors="replace"), prefix.encode()):
            return application(request, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the whole address that `ctk tensorboard` printed.\n"]

    return answer


class Server(program.TensorBoardServer):
    def __init__(self, application, flags):
        with listen() as listener:
            host, self.port = listener.getsockname()
            application = guarded(application, flags.path_prefix)
            self.server = make_server(host, 0, application, threaded=True, fd=listener.fileno())

    def serve_forever(self):
        self.server.serve_forever()

    def get_url(self):
        return f"127.0.0.1:{self.port}"


def use_fast_checksums():
    """Without TensorFlow, TensorBoard computes the checksum of each event in a Python loop."""
    with contextlib.suppress(ImportError):
        import google_crc32c
        from tensorboard.compat.tensorflow_stub import pywrap_tensorflow

        pywrap_tensorflow.crc32c = google_crc32c.value


def main():
    secret = sys.stdin.readline().strip()
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    use_fast_checksums()
    board = program.TensorBoard(server_class=Server)
    board.configure(
        logdir=sys.argv[1],
        path_prefix=f"/{secret}",
        window_title="TensorBoard",
        load_fast="false",  # the fast loader has a port of its own, which asks for no secret
        reload_interval=2,
        reload_multifile=True,  # several ranks may write to one folder at once
        reload_multifile_inactive_secs=-1,
    )
    # Unlike `main`, `launch` leaves no file in /tmp that tells the address to everyone.
    print("ctk: address", board.launch(), flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
