"""Ways in which a real host is different or broken, each undone when its `with` block ends."""

import re
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import bed
from support.host import Host, pid_of
from support.layout import SHARED

STAND_INS = Path(__file__).parent / "stand_ins"


@contextmanager
def hidden(path, *hosts):
    """Take a file such as /usr/bin/rsync or /dev/fuse away from the hosts."""
    bed.require_exclusive()
    with ExitStack() as undo:
        for host in hosts:
            visible = host.path(path)
            aside = visible.rename(visible.with_name(f".hidden-{visible.name}"))
            undo.callback(aside.rename, visible)
        yield


@contextmanager
def own_name_is_loopback(*hosts):
    """As in the /etc/hosts that Debian's installer writes."""
    bed.require_exclusive()
    with ExitStack() as undo:
        for host in hosts:
            file = host.path("/etc/hosts")
            undo.callback(file.write_text, before := file.read_text())
            file.write_text(re.sub(rf"(?m)^\S+ {host.name}$", f"127.0.1.1 {host.name}", before))
        yield


@contextmanager
def without_user_namespaces(*hosts):
    """The kernel refuses them in a chroot. A mount over / puts a host's daemons in one."""
    bed.require_exclusive()
    with ExitStack() as undo:
        for host in hosts:
            host.run(["mount", "--rbind", "/", "/"], root=True)
            undo.callback(
                host.run, ["sh", "-c", "mount --make-rprivate / && umount -l /"], root=True
            )
        yield


@dataclass(frozen=True)
class Disk:
    path: Path
    _mount: tuple

    def resize(self, *, megabytes):
        self.remount(f"size={megabytes}m")

    def remount(self, option):
        subprocess.run([*self._mount, "-o", f"remount,{option}"], check=True)


@contextmanager
def small_disk(host: Host, path, *, megabytes):
    """Mount an empty disk at `path`. Under /scratch or /home, every cluster host sees it.

    pytest sees it only through `host.path`.
    """
    path = mount_point = host.cwd / path
    host.run(["mkdir", "-p", path])
    server = host.name
    if server != "laptop" and path.parts[1] in ("scratch", "home"):
        server, mount_point = "storage", SHARED / path.relative_to("/")
    enter = ("nsenter", f"--target={pid_of(server)}", "--mount", "--pid")
    options = f"size={megabytes}m,mode=755,uid={host.uid},gid={host.uid}"
    subprocess.run(
        [*enter, "mount", "-t", "tmpfs", "-o", options, "small", mount_point], check=True
    )
    try:
        yield Disk(path, (*enter, "mount", mount_point))
    finally:
        subprocess.run([*enter, "umount", "--lazy", mount_point], check=True)


@contextmanager
def stand_in_nvidia_driver(*hosts, version="580.65.06", gpu="NVIDIA A100-SXM4-40GB", arch="8.0"):
    """Install a libcuda.so.1, an nvidia-smi and a /dev/nvidiactl that only look like a driver.

    The library is in the loader's cache, where `apptainer --nv` looks. It finds no device.
    """
    bed.require_exclusive()
    folder = "/usr/lib/stand-in-nvidia"
    smi = (STAND_INS / "nvidia-smi").read_text()
    for name, value in {"@VERSION@": version, "@GPU@": gpu, "@ARCH@": arch}.items():
        smi = smi.replace(name, value)
    install = f"""
        mkdir {folder} && cd {folder}
        cat >libcuda.so.{version}
        echo {folder} >/etc/ld.so.conf.d/00-stand-in-nvidia.conf
        ldconfig
        mknod -m 666 /dev/nvidiactl c 1 3
    """
    remove = f"""
        rm -rf {folder} /etc/ld.so.conf.d/00-stand-in-nvidia.conf /usr/bin/nvidia-smi /dev/nvidiactl
        ldconfig
    """
    library = _compile_libcuda()
    with ExitStack() as undo:
        for host in hosts:
            undo.callback(host.run, ["bash", "-ec", remove], root=True)
            host.run(["bash", "-ec", install], root=True, input=library)
            host.write("/usr/bin/nvidia-smi", smi, mode=0o755)
        yield


def _compile_libcuda():
    """On this machine, because the second site has no compiler."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "libcuda.so")
        options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library]
        subprocess.run(["gcc", *options, STAND_INS / "libcuda.c"], check=True)
        return library.read_bytes()


@contextmanager
def stand_in_wsl(host):
    """WSL 2's layout: the driver's programs and libraries in a folder that is on no PATH."""
    bed.require_exclusive()
    install = """
        mkdir -p /usr/lib/wsl/lib && cd /usr/lib/wsl/lib
        mv /usr/bin/nvidia-smi . && mv /dev/nvidiactl /dev/dxg
        gcc -shared -o libdxcore.so -x c /dev/null
    """
    with stand_in_nvidia_driver(host):
        try:
            host.run(["bash", "-ec", install], root=True)
            yield
        finally:
            host.run(["rm", "-rf", "/usr/lib/wsl", "/dev/dxg"], root=True)
