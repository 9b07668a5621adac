"""Serves TensorBoard on the loopback, only to those who know the secret start of its address.

It runs in TensorBoard's Python. The first line on stdin has the secret, which `ps` would show to
everyone if it were an argument. It prints its address, and ends when stdin does.
"""
# mypy: ignore-errors

import contextlib
import ctypes
import fcntl
import hmac
import logging
import os
import resource
import socket
import struct
import sys
from pathlib import Path

USUAL_PORT = 16006  # a browser keeps TensorBoard's settings for each port
OPEN_FILES = 10240  # the fast loader keeps each event file open, and macOS starts with 256
CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def listen():
    try:
        return socket.create_server(("127.0.0.1", USUAL_PORT))
    except OSError:
        return socket.create_server(("127.0.0.1", 0))


def enter_private_network():
    """Give this process a loopback of its own, if Linux allows it. Open sockets stay outside."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{os.getuid()} {os.getuid()} 1",
        "gid_map": f"{os.getgid()} {os.getgid()} 1",
    }
    if ctypes.CDLL(None).unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
        return False
    try:
        for name, text in maps.items():
            Path("/proc/self", name).write_bytes(text.encode())
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    except OSError:  # Ubuntu 24.04 gives the namespace, but no rights in it
        return False
    return True


def may_load_fast():
    """The fast loader has a port of its own, which asks for no secret. No Mac is a login node."""
    return sys.platform == "darwin" or (sys.platform == "linux" and enter_private_network())


def speed_up_slow_loader():
    """Without TensorFlow, it computes the checksum of each event in a Python loop."""
    with contextlib.suppress(ImportError):
        import google_crc32c
        from tensorboard.compat.tensorflow_stub import pywrap_tensorflow

        pywrap_tensorflow.crc32c = google_crc32c.value


def allow_many_open_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(OPEN_FILES, hard)), hard))


def guarded(application, prefix):
    """The secret is no cookie, since a browser sends those to every port of a host."""

    def answer(request, start_response):
        start = request.get("PATH_INFO", "")[: len(prefix)]
        if hmac.compare_digest(start.encode(errors="replace"), prefix.encode()):
            return application(request, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"Open the whole address that `ctk tensorboard` printed.\n"]

    return answer


def launch(listener, logdir, prefix, is_fast):
    # NumPy starts threads, after which Linux gives no namespace. So these imports are late.
    from tensorboard import program
    from werkzeug.serving import make_server

    class Server(program.TensorBoardServer):
        def __init__(self, application, flags):
            application = guarded(application, prefix)
            self.server = make_server("127.0.0.1", 0, application, True, fd=listener.fileno())

        def serve_forever(self):
            self.server.serve_forever()

        def get_url(self):
            return ""

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    board = program.TensorBoard(server_class=Server)
    board.configure(
        logdir=logdir,
        path_prefix=prefix,
        load_fast="auto" if is_fast else "false",
        reload_interval=2,
        reload_multifile=True,  # several ranks may write to one folder at once
        reload_multifile_inactive_secs=-1,
    )
    board.launch()  # unlike `main`, this leaves no file in /tmp that tells everyone the prefix


def main():
    secret, listener = sys.stdin.readline().strip(), listen()
    is_fast = may_load_fast()
    speed_up_slow_loader()
    allow_many_open_files()
    launch(listener, sys.argv[1], f"/{secret}", is_fast)
    print("ctk: address {}:{}".format(*listener.getsockname()), flush=True)
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
