"""Reads what setup.cfg and setup.py say in plain words. Only a build may run setup.py."""

from __future__ import annotations

import ast
import configparser
import re
from contextlib import suppress
from pathlib import Path

from ctk.common import python_imports, userfiles
from ctk.common.errors import UsageError
from ctk.images.requirements import declared
from ctk.images.requirements.declared import Declared
from ctk.images.requirements.file_kinds import SETUP_CONFIG, SETUP_SCRIPT


def declared_in(folder: Path) -> Declared:
    """Return what is known of the dependencies. The package's build may add to them."""
    config, found = _read_config(folder), Declared(folder / SETUP_CONFIG)
    if config.has_section("options"):
        found.always = _lines(config["options"].get("install_requires", ""))
        found.python = config["options"].get("python_requires", "").strip() or None
    if config.has_section("options.extras_require"):
        extras = config["options.extras_require"]
        found.extras = declared.by_canonical_name({name: _lines(extras[name]) for name in extras})
    arguments = _arguments_of_setup(folder / SETUP_SCRIPT)
    with suppress(KeyError, TypeError, ValueError, RecursionError):
        found.always = declared.texts(ast.literal_eval(arguments["install_requires"]))
    with suppress(KeyError, TypeError, ValueError, AttributeError, RecursionError):
        written = ast.literal_eval(arguments["extras_require"])
        found.extras |= declared.by_canonical_name(
            {name: declared.texts(lines) for name, lines in written.items()}
        )
        return found
    found.has_hidden_extras = "extras_require" in _script_text(folder)
    return found


def is_package(path: Path) -> bool:
    """Say whether the file makes a package. Often it only configures a linter, or is a script."""
    if path.name == SETUP_SCRIPT:
        return bool(re.search(r"setuptools|distutils|skbuild", _script_text(path.parent)))
    text = userfiles.read_text(path, errors="replace")
    return bool(re.search(r"(?m)^\[options\]|^\[metadata\][^\[]*^name\s*[=:]", text))


def lists_packages(path: Path) -> bool:
    if path.name == SETUP_CONFIG:
        text = userfiles.read_text(path, errors="replace")
        return bool(re.search(r"(?m)^install[_-]requires\s*[=:]", text))
    text = re.sub(r"install_requires\s*=\s*\[\s*\]\s*[,)]", "", _script_text(path.parent))
    return bool(re.search(r"install_requires|pbr\s*=", text))


def _read_config(folder: Path) -> configparser.ConfigParser:
    config, path = configparser.ConfigParser(interpolation=None), folder / SETUP_CONFIG
    try:
        if path.is_file():
            config.read_string(userfiles.read_text(path))
    except (configparser.Error, AttributeError) as error:
        errors = getattr(error, "errors", None)
        number = errors[0][0] if errors else getattr(error, "lineno", None)
        raise UsageError(
            f"{f'{path}, line {number}' if number else path}: setuptools cannot read this.",
            "Write each key once, under a [section], and indent the lines that continue it.",
        ) from None
    return config


def _lines(value: str) -> list[str]:
    """Split a list as setuptools does: at line ends, or at semicolons if it has one line."""
    parts = value.split("\n" if "\n" in value else ";")
    lines = (re.sub(r"(^|\s)#.*", "", part).strip() for part in parts)
    return [line for line in lines if line and not line.startswith("file:")]


def _script_text(folder: Path) -> str:
    path, limit = folder / SETUP_SCRIPT, userfiles.MAX_GENERATED_BYTES
    return userfiles.read_text(path, errors="replace", max_bytes=limit) if path.is_file() else ""


def _arguments_of_setup(path: Path) -> dict[str | None, ast.expr]:
    try:
        module = python_imports.parse(path)
    except (SyntaxError, OSError):  # the build reports it
        return {}
    for node in ast.walk(module) if module else []:
        function = getattr(node, "func", None)
        name = getattr(function, "id", None) or getattr(function, "attr", None)
        if isinstance(node, ast.Call) and name == "setup":
            return {keyword.arg: keyword.value for keyword in node.keywords}
    return {}
