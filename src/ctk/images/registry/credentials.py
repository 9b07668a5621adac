"""Finds the login that the user already has for a registry. ctk stores none of its own."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from ctk.common import messages


@dataclass(frozen=True)
class Login:
    username: str  # empty where the secret is an OAuth refresh token
    secret: str = field(repr=False)


def find(host: str) -> Login | None:
    for prefix in ("APPTAINER", "SINGULARITY"):
        username = os.environ.get(f"{prefix}_DOCKER_USERNAME")
        password = os.environ.get(f"{prefix}_DOCKER_PASSWORD")
        if username and password:
            return Login(username, password)
    logins = (_read(path, host) for path in _auth_files() if path.is_file())
    return next(filter(None, logins), None)


def _auth_files() -> list[Path]:
    """Return where Apptainer, Docker and Podman keep logins, all in Docker's format."""
    env, home = os.environ, Path.home()
    files = [
        Path(env.get("APPTAINER_CONFIGDIR") or home / ".apptainer") / "docker-config.json",
        Path(env.get("DOCKER_CONFIG") or home / ".docker") / "config.json",
        home / ".config/containers/auth.json",
    ]
    if runtime_dir := env.get("XDG_RUNTIME_DIR"):
        files.append(Path(runtime_dir) / "containers/auth.json")
    chosen = [env.get(name) for name in ("APPTAINER_AUTH_FILE", "REGISTRY_AUTH_FILE")]
    return [Path(path) for path in chosen if path] + files


def _read(path: Path, host: str) -> Login | None:
    from docker import auth, errors

    try:
        entry = auth.load_config(str(path)).resolve_authconfig(host) or {}
    except (errors.DockerException, RuntimeError, ValueError, TypeError, AttributeError):
        # The reason is left out: a credential helper's output may be in it.
        messages.warn(f"could not read a login for {host} from {path} or its credential helper.")
        return None
    values = {key.lower(): value for key, value in entry.items()}
    if token := values.get("identitytoken"):
        return Login("", token)
    return Login(values["username"], values["password"]) if values.get("password") else None
