"""The Slurm cluster."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from support.host import Host
from support.layout import CHECKOUT, CLUSTER_USER, NODES, SHARED, VENV
from support.user import CtkUser

JOB_ID_IN_RECORD = re.compile(rb'"job_id":\s*"?(\d+)')


class Cluster:
    """`login` and `nodes` are hosts; `scratch` is a fresh folder on their shared filesystem."""

    def __init__(self, record_folders=()):
        self._record_folders = record_folders
        self.login = Host("login", CLUSTER_USER)
        self.nodes = [Host(name, CLUSTER_USER) for name in NODES]
        self._others = []
        self._folders = []
        self.scratch = self.fresh_folder(CLUSTER_USER)

    def fresh_folder(self, user):
        """An empty folder that `user` owns. After the test, it is removed with its jobs."""
        folder = Path(tempfile.mkdtemp(prefix="t", dir=SHARED / "scratch" / user))
        folder.chmod(0o755)
        owner = folder.parent.stat()
        os.chown(folder, owner.st_uid, owner.st_gid)
        self._folders.append("/" / folder.relative_to(SHARED))
        return self._folders[-1]

    def login_as(self, user):
        """The login node for another account: colleague, mfa, chatty, tcsh or fish."""
        self._others.append(Host("login", user))
        return self._others[-1]

    def ctk_user(self):
        """Somebody who has installed ctk on the login node. Works like `laptop`."""
        self._others.append(LoginNodeUser(self.scratch / "login"))
        return self._others[-1]

    def slurm(self, *argv, check=True):
        """Run a Slurm command as the administrator, and return its output."""
        return self.login.run(argv, root=True, check=check).stdout.strip()

    def job(self, job_id):
        """The fields of `scontrol show job`."""
        return dict(re.findall(r"(\S+?)=(\S*)", self.slurm("scontrol", "show", "job", job_id)))

    def cancel_jobs(self):
        """Cancel the jobs that run in this test's folders or that ctk recorded for it."""
        folders = [*self._record_folders, self.login.path(self.scratch / "login/state")]
        recorded = {job_id for folder in folders for job_id in _recorded_job_ids(folder)}
        queue = self.slurm("squeue", "--noheader", "--format=%F %Z %o", check=False)
        leftovers = {
            line.split()[0]
            for line in queue.splitlines()
            if line.split()[0] in recorded or any(str(folder) in line for folder in self._folders)
        }
        if leftovers:
            self.slurm("scancel", *leftovers, check=False)

    def close(self):
        self.cancel_jobs()
        for host in (self.login, *self.nodes, *self._others):
            host.close()
        if not os.environ.get("CTK_TEST_KEEP"):
            for folder in self._folders:
                shutil.rmtree(self.login.path(folder), ignore_errors=True)


class LoginNodeUser(CtkUser):
    """Its commands alone see the venv and the checkout, and ctk runs in a login shell."""

    def __init__(self, folder):
        super().__init__("login", CLUSTER_USER, folder=folder, cache=folder / "cache")

    def _before_dropping_root(self):
        binds = (
            "mount --rbind /root/python /opt/python && "
            'mount --bind /root/venv "$0" && mount --rbind /root/checkout "$1" && shift'
        )
        return [
            *("unshare", "--mount", "--propagation=slave"),
            *("sh", "-c", f'{binds} && exec "$@"', str(VENV), str(CHECKOUT)),
        ]

    def _ctk_command(self, args):
        return ["bash", "--login", "-c", 'exec "$@"', "bash", *super()._ctk_command(args)]


def _recorded_job_ids(folder):
    for record in folder.rglob("*.json"):
        if record.is_file():
            yield from map(bytes.decode, JOB_ID_IN_RECORD.findall(record.read_bytes()))
