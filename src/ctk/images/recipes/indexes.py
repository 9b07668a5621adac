"""The user's pip, uv, proxy and certificate settings, for use in a build and never in an image."""

from __future__ import annotations

import configparser
import os
import re
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ctk.common import userfiles
from ctk.common.errors import UsageError
from ctk.images.apptainer import Mount

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_INSIDE = "/.ctk"
# The Alliance points pip at wheels there. They need libraries of that disk, which no image has.
_SITE_SOFTWARE = "/cvmfs/"
# pip's name for a setting, uv's variable for it, and what means that the user has set uv's.
_SETTINGS = {
    "index-url": ("UV_INDEX_URL", r"UV_DEFAULT_INDEX|(?<!extra-)index-url|default\s*=\s*true"),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", None),
    "trusted-host": ("UV_INSECURE_HOST", None),
}
# These would redirect the installation itself, which is ctk's to place.
_NOT_FOR_BUILDS = re.compile(
    r"UV_(PYTHON.*|SYSTEM_PYTHON|PROJECT.*|WORKING_DIR.*|COMPILE_BYTECODE|LINK_MODE|TORCH_BACKEND"
    r"|REQUIRE_HASHES|MANAGED_PYTHON|LOCKED|FROZEN|CACHE_DIR|NO_CACHE|PUBLISH_.*)"
)


@dataclass
class Indexes:
    variables: dict[str, str] = field(default_factory=dict)  # for uv and pip
    options: list[str] = field(default_factory=list)  # for uv
    find_links: list[str] = field(default_factory=list)
    constraints: list[Path] = field(default_factory=list)
    certificates: Path | None = None
    uv_config: Path | None = None

    @classmethod
    def of_user(cls, project: Path) -> Indexes:
        pip, found = _pip_settings(), cls(uv_config=_uv_config(project))
        found.variables = {
            name: value
            for name, value in os.environ.items()
            if name.lower() in _PROXIES
            or (name.startswith("UV_") and not _NOT_FOR_BUILDS.fullmatch(name))
        }
        found._translate(pip)
        found.constraints = list(map(Path, _locations(pip.get("constraint", ""))))
        found.certificates = _certificates(pip.get("cert"))
        return found

    def for_host(self) -> dict[str, str]:
        ignored = re.compile(r"PYTHON.*|VIRTUAL_ENV|CONDA_PREFIX|UV_.*")
        inherited = {
            name: value for name, value in os.environ.items() if not ignored.fullmatch(name)
        }
        files = {"SSL_CERT_FILE": self.certificates, "UV_CONFIG_FILE": self.uv_config}
        return (
            inherited | self.variables | {name: str(file) for name, file in files.items() if file}
        )

    def for_requests(self) -> dict[str, Any]:
        """Return options for requests, which reads the environment's proxy by itself."""
        proxy = self.variables.get("https_proxy")
        is_pips = proxy and proxy != os.environ.get("https_proxy")
        return {
            "proxies": dict.fromkeys(("http", "https"), str(proxy)) if is_pips else {},
            "verify": str(self.certificates) if self.certificates else True,
        }

    def for_container(
        self, more_locations: list[str] | None = None
    ) -> tuple[dict[str, str], list[Mount]]:
        """Return variables, and read-only mounts of the files and folders that they name."""
        env, mounts = dict(self.variables), []
        netrc = Path(os.environ.get("NETRC") or Path.home() / ".netrc")
        trusting = (*_CA_VARIABLES, "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")
        for file, inside, names in (
            (self.certificates, "certificates.pem", trusting),
            (self.uv_config, "uv.toml", ("UV_CONFIG_FILE",)),
            (netrc, "netrc", ("NETRC",)),
        ):
            if file and file.is_file():
                mounts.append(Mount(file.resolve(), f"{_INSIDE}/{inside}"))
                env |= dict.fromkeys(names, f"{_INSIDE}/{inside}")
        config = userfiles.read_text(self.uv_config) if self.uv_config else ""
        texts = " ".join([*self.variables.values(), *self.find_links, *(more_locations or [])])
        folders = set()
        for location in re.findall(r"(?:file://|(?<=\")(?=/))[^\s\",]+", f"{texts} {config}"):
            path = Path(unquote(urlsplit(location).path))
            # The pages of an index in simple/ point at files beside that folder.
            folders.add(path.parent if path.name == "simple" else path)
        mounts += [Mount(path, str(path)) for path in sorted(folders) if path.exists()]
        return env, mounts

    def _translate(self, pip: dict[str, str]) -> None:
        """Give pip's settings to uv, which reads none of them. Where both are set, uv's win."""
        config = userfiles.read_text(self.uv_config) if self.uv_config else ""
        set_for_uv = " ".join([*self.variables, config])
        for name, (variable, is_set) in _SETTINGS.items():
            if value := " ".join(map(_as_url, pip.get(name, "").split())):
                self.variables[f"PIP_{name.upper().replace('-', '_')}"] = value
                if not (is_set and re.search(is_set, set_for_uv)):
                    self.variables.setdefault(variable, value)
        self.find_links = list(map(_as_url, _locations(pip.get("find-links", ""))))
        # pip passes over a folder that does not exist, and uv stops at it.
        self.find_links = [url for url in self.find_links if _exists(url)]
        if self.find_links:
            self.variables["PIP_FIND_LINKS"] = " ".join(self.find_links)
        self.options = [f"--find-links={location}" for location in self.find_links]
        if pip.get("no-index", "").lower() in ("1", "true", "yes", "on"):
            self.options.append("--no-index")
            self.variables["PIP_NO_INDEX"] = "1"
        if "proxy" in pip:
            self.variables |= dict.fromkeys(("http_proxy", "https_proxy"), pip["proxy"])
        if timeout := pip.get("timeout") or pip.get("default-timeout"):
            self.variables.setdefault("UV_HTTP_TIMEOUT", timeout.partition(".")[0])
        if "extra-index-url" in pip and "index-strategy" not in config:
            self.variables.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # pip's way


def _pip_settings() -> dict[str, str]:
    """Read pip's settings as pip does: later files win, and variables win over files."""
    home, named = Path.home(), os.environ.get("PIP_CONFIG_FILE")
    system = [
        f"{folder}/pip" for folder in os.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")
    ]
    usual = [home / ".pip", _config_home() / "pip", home / "Library/Application Support/pip"]
    user = [] if named and Path(named).exists() else usual
    folders: list[str | Path] = [*system, "/etc", *user, sys.prefix]
    files = [*(Path(folder, "pip.conf") for folder in folders), *([Path(named)] if named else [])]
    parser = configparser.RawConfigParser(strict=False)
    for file in files if named != os.devnull else []:
        if file.is_file() and os.access(file, os.R_OK):
            try:
                parser.read_string(userfiles.read_text(file))
            except configparser.Error:
                raise UsageError(f"{file} is not a valid pip configuration file.") from None
    sections = [parser[name].items() for name in ("global", "install") if name in parser]
    variables = [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    pairs = [pair for section in (*sections, variables) for pair in section]
    return {name.lower().replace("_", "-"): value for name, value in pairs if value}


def _uv_config(project: Path) -> Path | None:
    named = [Path(os.environ["UV_CONFIG_FILE"])] if os.environ.get("UV_CONFIG_FILE") else []
    usual = [project / "uv.toml", _config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    return next((file.absolute() for file in (*named, *usual) if file.is_file()), None)


def _certificates(pips: str | None) -> Path | None:
    named = [pips, *map(os.environ.get, _CA_VARIABLES), ssl.get_default_verify_paths().cafile]
    usual = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"]
    files = (userfiles.locate(name, Path.cwd()) for name in (*named, *usual) if name)
    return next((file for file in files if file.is_file()), None)


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _locations(setting: str) -> list[str]:
    return [each for each in setting.split() if not each.startswith(_SITE_SOFTWARE)]


def _as_url(location: str) -> str:
    is_path = location.startswith(("/", "~", "."))
    return userfiles.locate(location, Path.cwd()).as_uri() if is_path else location


def _exists(url: str) -> bool:
    return not url.startswith("file:") or Path(unquote(urlsplit(url).path)).exists()
