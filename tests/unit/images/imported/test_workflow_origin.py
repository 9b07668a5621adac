"""The generated workflow uses the action of the very ctk that wrote it."""

import json

import pytest

from ctk.common.project import Project
from ctk.maintenance import github

COMMIT = "1" * 40


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://github.com/OWNER/ctk.git", f"OWNER/ctk/.github/actions/build@{COMMIT}"),
        ("ssh://git@github.com/OWNER/my.fork", f"OWNER/my.fork/.github/actions/build@{COMMIT}"),
        ("https://token@github.com/OWNER/ctk/", f"OWNER/ctk/.github/actions/build@{COMMIT}"),
        ("https://notgithub.com/OWNER/ctk", f"{github.PLACEHOLDER}/.github/actions/build@main"),
    ],
)
def test_the_action_comes_from_where_ctk_was_installed(tmp_path, monkeypatch, url, expected):
    installed = tmp_path / "site/apptainer_ctk-0.1.0.dist-info"
    installed.mkdir(parents=True)
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}}
    (installed / "direct_url.json").write_text(json.dumps(origin))
    (installed / "METADATA").write_text("Name: apptainer-ctk\n")
    monkeypatch.syspath_prepend(installed.parent)

    workflow = github.write_workflow(Project.find(tmp_path)).read_text()

    assert f"uses: {expected}\n" in workflow
