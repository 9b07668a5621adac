"""The user's cluster profiles: one TOML file each, whose keys override those of its site."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field

from ctk.clusters import site as sites
from ctk.common import paths, stored, userfiles
from ctk.common.errors import UsageError, suggest

LOCAL = "local"


class Profile(sites.Site):
    site: str | None = Field(None, description="A built-in site, or the path of a site file.")
    ssh_config: str | None = Field(None, description="An SSH config file other than the usual.")
    ssh_alias: str | None = Field(None, description="Your SSH alias for the site's host, if found.")
    user: str | None = Field(None, description="Your user name there.")
    default: bool = Field(False, description="Use this cluster when none is named.")


def names() -> list[str]:
    return sorted(path.stem for path in _folder().glob("[!.]*.toml"))


def names_with_local() -> list[str]:
    return [LOCAL, *names()]


def path_of(name: str) -> Path:
    if name == LOCAL or not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError(
            f"'{name}' cannot name a cluster.",
            f"Use letters, digits, '.', '-' and '_', and not '{LOCAL}', which is this machine.",
        )
    return _folder() / f"{name}.toml"


def own_keys(name: str) -> dict[str, Any]:
    """What the profile's file says, without its site's keys."""
    if name not in names():
        raise UsageError(
            f"there is no cluster '{name}'.",
            f"{suggest(name, names_with_local())} `ctk cluster add` adds one.",
        )
    table = userfiles.read_toml(path_of(name))
    stored.check_format(table.get("format", stored.FORMAT), path_of(name))
    return table


def load(name: str) -> Profile:
    return _with_site(name, own_keys(name))


def default_name() -> str | None:
    return next((name for name in names() if own_keys(name).get("default")), None)


def save(name: str, changes: Mapping[str, Any]) -> None:
    """Write these keys, keeping the file's other keys and its comments. None removes a key."""
    import tomlkit

    path = path_of(name)
    if path.exists():
        userfiles.read_toml(path)  # which says clearly what is wrong with a damaged file
    document = tomlkit.parse(userfiles.read_text(path) if path.exists() else "")
    for key, value in {"format": stored.FORMAT, **changes}.items():
        if value is None:
            document.pop(key, None)
        else:
            document[key] = value
    _with_site(name, document.unwrap())
    stored.write_atomically(path, tomlkit.dumps(document).encode())


def _with_site(name: str, table: dict[str, Any]) -> Profile:
    inherited = sites.read(str(table["site"]), relative_to=_folder()) if "site" in table else {}
    if table.get("host", inherited.get("host")) != inherited.get("host"):
        inherited.pop("port", None)  # another host's port is the SSH config's business
    if "host" in table:
        table = table | {"ssh_alias": None}  # the user's own choice wins
    return userfiles.validate(Profile, inherited | table, where=str(path_of(name)))


def _folder() -> Path:
    return paths.config_dir() / "clusters"
