"""Starts JupyterLab in the container, so that only the holder of $JUPYTER_TOKEN can use it.

Its argument is the address to listen on. Other accounts can reach that address, while the user's
Jupyter settings may have been written for a laptop. So those about access are left out. Options
could not override them: the token must stay off the command line, which `ps` shows to everyone.

With the further argument `visit`, the token is the first line on stdin, and JupyterLab ends when
stdin does. With `allocation` too, each use of a kernel keeps the allocation from its release.
"""
# mypy: ignore-errors

import contextlib
import os
import re
import signal
import sys
import threading
import time

from traitlets.config import Config, Configurable

RUNTIME_FOLDER = "/tmp/.ctk/jupyter"
LAST_USE = "/.ctk/visited"  # as jobs/lib/visitor.sh writes it
SECONDS_BETWEEN_LOOKS = 5
SECONDS_TO_STOP = 8

# Each setting has several spellings: under ServerApp, NotebookApp, LabApp, their base classes, ...
SECTIONS = re.compile(r".*(App|Application|Configurable|IdentityProvider|KernelManager|Mixin)")
TORNADO_SETTINGS = {"tornado_settings", "webapp_settings", "settings"}
IGNORED = {
    *("token", "need_token", "password", "hashed_password", "password_required"),
    *("identity_provider", "identity_provider_class", "login_handler_class"),
    *("cookie_secret", "cookie_secret_file"),
    *("allow_unauthenticated_access", "authenticate_prometheus"),
    # These would move the server or its kernels away from where they are expected.
    *("ip", "port", "port_retries", "sock", "base_url", "transport"),
    *("certfile", "keyfile", "client_ca", "ssl_options"),
}


def drop_access_settings(config, section=""):
    for name, value in list(config.items()):
        if isinstance(value, Config):
            drop_access_settings(value, name)
        elif not SECTIONS.fullmatch(section):
            continue
        elif name in TORNADO_SETTINGS and isinstance(value, dict):
            config[name] = {key: value[key] for key in value if key not in IGNORED}
        elif name in IGNORED or name in TORNADO_SETTINGS:
            del config[name]


def enforce(required):
    """Every settings file, of Jupyter or of an extension, goes through `update_config`."""
    update_config = Configurable.update_config

    def update_safely(self, config):
        drop_access_settings(config)
        config.merge(Config(required))
        update_config(self, config)

    Configurable.update_config = update_safely


def end_with_input():
    while os.read(0, 1024):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_STOP)
    os._exit(1)


def report_use():
    """A visit counts only while it takes CPU time, which a few short cells do not."""
    from jupyter_server.serverapp import ServerApp

    reported = None
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        server = ServerApp.instance() if ServerApp.initialized() else None
        used_at = getattr(getattr(server, "kernel_manager", None), "last_kernel_activity", None)
        if used_at != reported:
            with contextlib.suppress(OSError), open(LAST_USE, "w") as file:  # noqa: PTH123
                print(int(time.time()), file=file)
            reported = used_at


def main():
    address, *flags = sys.argv[1:]
    del sys.argv[1:]
    port = int(os.environ["MASTER_PORT"])
    if "visit" in flags:
        os.environ["JUPYTER_TOKEN"] = sys.stdin.readline().strip() or sys.exit("no token came")
        threading.Thread(target=end_with_input, daemon=True).start()
    server = {"ip": address, "port": port, "port_retries": 0, "allow_unauthenticated_access": False}
    # Over TCP, anyone on the node could read what a kernel prints. These sockets are files.
    enforce({"ServerApp": server, "KernelManager": {"transport": "ipc"}})
    os.makedirs(RUNTIME_FOLDER, mode=0o700, exist_ok=True)  # noqa: PTH103
    os.environ["JUPYTER_RUNTIME_DIR"] = RUNTIME_FOLDER
    print("ctk: notebook port", port, flush=True)
    if "visit" in flags:
        os.dup2(2, 1)  # ctk reads no more of stdout, and a full pipe would stop the kernels

    from jupyterlab.labapp import main as run_jupyterlab

    if "allocation" in flags:
        threading.Thread(target=report_use, daemon=True).start()
    run_jupyterlab(["--no-browser", "--allow-root"])


if __name__ == "__main__":
    main()
