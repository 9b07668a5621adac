"""Environment markers, judged for the image and not for the machine that ctk runs on."""

from __future__ import annotations

from packaging.requirements import Requirement

from ctk.images.requirements.model import name_of


def applying(lines: list[str], python: str, arch: str) -> list[str]:
    """Leave out the requirements that are for other machines."""

    def applies(line: str) -> bool:
        try:
            marker = Requirement(line).marker if ";" in line and name_of(line) else None
            return not marker or marker.evaluate(values(python, arch))
        except (ValueError, KeyError, RecursionError):  # uv takes more, and names what it cannot
            return True

    return [line for line in lines if applies(line)]


def values(python: str, arch: str) -> dict[str, str]:
    full = python if python.count(".") > 1 else f"{python}.0"
    return {
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": arch,
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "python_version": full.rpartition(".")[0],
        "python_full_version": full,
        "implementation_version": full,
    }
