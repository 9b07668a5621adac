"""Writes the GitHub Actions workflow that builds and publishes a project's image."""

from __future__ import annotations

import json
import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from ctk.common import git, messages, stored
from ctk.common.errors import UsageError
from ctk.common.project import Project

PLACEHOLDER = "REPLACE-WITH-OWNER/REPLACE-WITH-CTK-REPOSITORY"

_TEMPLATE = Path(__file__).with_name("github_workflow.yml.j2")
_ON_GITHUB = re.compile(r"(?:^|[/@])github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


def write_workflow(project: Project) -> Path:
    top = Path(git.line(project.root, "rev-parse", "--show-toplevel") or project.root)
    path = top / ".github/workflows/image.yml"
    if path.exists():
        raise UsageError(f"{path} already exists.", "Edit it, or delete it and try again.")
    default_branch = git.line(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    branch = default_branch.removeprefix("origin/") or git.line(top, "branch", "--show-current")
    repository, revision = _own_origin()
    # Other delimiters, since GitHub's expressions use Jinja's.
    templates = jinja2.Environment("<%", "%>", "<<", ">>", trim_blocks=True)
    text = templates.from_string(_TEMPLATE.read_text()).render(
        branch=branch or "main",
        directory=str(project.root.relative_to(top)).replace("${{", "${{ '${{' }}"),
        action=f"{repository}/.github/actions/build@{revision}",
    )
    stored.write_atomically(path, text.encode())
    if repository == PLACEHOLDER:
        messages.warn(
            f"ctk was not installed from GitHub, so it cannot tell where its action is. In {path}, "
            f"replace {PLACEHOLDER} with the GitHub repository that holds ctk."
        )
    return path


def _own_origin() -> tuple[str, str]:
    """The GitHub repository and commit that this ctk was installed from, as pip recorded them."""
    origin = json.loads(metadata.distribution("apptainer-ctk").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    if url.startswith("file:"):  # a clone, whose own commits may never have been pushed
        clone = Path(unquote(urlsplit(url).path))
        url = git.line(clone, "remote", "get-url", "origin") if (clone / ".git").exists() else ""
        commit = git.line(clone, "merge-base", "HEAD", "origin/HEAD")
    found = _ON_GITHUB.search(url)
    return (found[1], commit or "main") if found else (PLACEHOLDER, "main")
