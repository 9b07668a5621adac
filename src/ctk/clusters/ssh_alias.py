"""Finds the user's own SSH alias for a site's host.

Tools such as `mila init` put the user name, the key and the shared connection under an alias, so a
login to the host's full name gets none of them.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import PurePath

from ctk.clusters import site as sites
from ctk.clusters.profile import Profile
from ctk.common import process
from ctk.common.errors import CtkError

_SECONDS_TO_ANSWER = 3  # a config may make `ssh -G` look the name up in DNS


def find(cluster: str, profile: Profile) -> str | None:
    """The first likely name that the user's SSH config turns into the profile's host."""
    if not profile.site or not profile.host:
        return None
    host = profile.host.lower()
    # A lab's site file may extend a built-in site, whose name is then the usual alias.
    built_in = [name for name in sites.built_in_names() if sites.read(name).get("host") == host]
    names = [profile.ssh_alias, cluster, PurePath(profile.site).stem, *built_in, host.split(".")[0]]
    ssh = ["ssh", "-F", profile.ssh_config] if profile.ssh_config else ["ssh"]
    for name in dict.fromkeys(filter(None, names)):
        if name.lower() != host and _host_of(ssh, name) == host:
            return name
    return None


def _host_of(ssh: list[str], name: str) -> str | None:
    with suppress(CtkError):  # the first login says that there is no ssh
        result = process.attempt([*ssh, "-G", "--", name], _SECONDS_TO_ANSWER)
        for line in result.stdout.splitlines() if result else []:
            if line.startswith("hostname "):
                return line.removeprefix("hostname ").lower()
    return None
