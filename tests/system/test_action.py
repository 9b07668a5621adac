"""Runs the steps of the build action as its YAML gives them, and checks the workflows."""

import json
import re
import subprocess
import uuid

import pytest
import yaml
from support import CHECKOUT, tiny
from support.layout import SOFTWARE

from ctk.images import built_ins
from ctk.maintenance.github import PLACEHOLDER

ACTION_FOLDER = CHECKOUT / ".github/actions/build"
ACTION = yaml.safe_load((ACTION_FOLDER / "action.yml").read_text())
EXPRESSION = re.compile(r"\$\{\{ *(.*?) *\}\}")


class Runner:
    """A stand-in for GitHub's runner, with what this action uses: inputs, env and outputs."""

    def __init__(self, user):
        self.user = user
        self.temp = user.write(user.folder / "runner/summary", "").parent
        self.steps = ACTION["runs"]["steps"]

    def use_action(self, *, check=True, **inputs):
        assert inputs.keys() <= ACTION["inputs"].keys()
        known = {
            f"inputs.{key}": inputs.get(key, it["default"]) for key, it in ACTION["inputs"].items()
        }
        known["github.token"] = "the-workflows-token"

        def fill(text):
            return EXPRESSION.sub(lambda match: known[match[1]], text)

        self.user.write(self.temp / "summary", "")
        self.user.env["CTK_HOME"] = str(self.temp / uuid.uuid4().hex)  # every runner starts empty
        for step in self.steps:
            output = self.user.write(self.temp / "output", "")
            env = {
                "RUNNER_TEMP": self.temp,
                "GITHUB_ACTION_PATH": ACTION_FOLDER,
                "GITHUB_REPOSITORY": "Lab/Project",
                "GITHUB_OUTPUT": output,
                "GITHUB_STEP_SUMMARY": self.temp / "summary",
                **{name: fill(value) for name, value in step.get("env", {}).items()},
            }
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", fill(step["run"])]
            cwd = fill(step.get("working-directory", "."))
            self.last = self.user.run(command, env=env, cwd=cwd, check=check)
            for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
                known[f"steps.{step['id']}.outputs.{name}"] = value
        self.steps = self.steps[-1:]  # ctk stays installed
        self.summary = (self.temp / "summary").read_text()
        if self.last.returncode == 0:
            return {name: fill(it["value"]) for name, it in ACTION["outputs"].items()}
        return None


def test_the_action_publishes_once_and_its_image_runs_on_the_cluster(
    laptop, cluster, private_registry
):
    runner = Runner(tiny.use_apptainer(laptop))
    uri = f"oras://{private_registry.host}/lab/{uuid.uuid4().hex}"
    login = {"username": private_registry.username, "password": private_registry.password}
    name = "$(touch injected) `touch injected`.def"
    steps = "%setup\nenv >$APPTAINER_ROOTFS/seen\n%post\necho first >/opt/word\n%test\n"
    laptop.cwd = laptop.write("sub folder/ctk.toml", "").parent
    tiny.write_definition(laptop, steps + "true", path=name)
    laptop.cwd = laptop.project
    inputs = {"source": name, "directory": "sub folder", "uri": f"{uri}:v1", **login}

    checked = runner.use_action(**inputs, push="false")
    assert checked["uri"] == "" and "not pushed" in runner.summary

    first = runner.use_action(**inputs)
    assert first["uri"].startswith(f"{uri}@sha256:") and first["uri"] in runner.summary
    assert private_registry.password not in runner.last.stderr + runner.summary

    assert runner.use_action(**inputs | {"uri": f"{uri}:v2"}) == first
    assert "Already in the registry" in runner.summary and "Building" not in runner.last.stderr

    laptop.cwd = laptop.project / "sub folder"
    tiny.write_definition(laptop, steps + "echo a test failed; false", path=name)
    laptop.cwd = laptop.project
    assert runner.use_action(**inputs, check=False) is None
    assert "a test failed" in runner.last.stderr
    assert not list(laptop.folder.rglob("injected"))

    private_registry.log_in(laptop)
    laptop.ctk(
        "cluster", "add", "test", "--host=testcluster", "--root", cluster.scratch, "--default"
    )
    assert laptop.json("pull", f"{uri}:v1")["digest"] == first["digest"]
    job = laptop.ctk("run", "--follow", f"--image={uri}:v2", "--", "cat", "/opt/word", "/seen")
    assert "first" in job.stdout and "GITHUB_OUTPUT" in job.stdout
    assert private_registry.password not in job.stdout and "the-workflows-token" not in job.stdout


@pytest.mark.full
def test_the_action_builds_a_recipe_from_its_lock(laptop, registry):
    uri = f"oras://{registry.host}/lab/{uuid.uuid4().hex}"
    laptop.write("ctk.toml", '[image]\npip = ["six"]\ntest = ["python -c \'import six\'"]\n')
    laptop.ctk("build")
    runner = Runner(tiny.use_apptainer(laptop))

    published = runner.use_action(uri=uri)
    assert "six" in laptop.json("pull", published["uri"])["packages"]

    laptop.write("ctk.toml", '[image]\npip = ["six", "idna"]\n')
    assert runner.use_action(uri=uri, check=False) is None
    assert "is stale" in runner.last.stderr


@pytest.mark.parametrize("environment", ["github-hosted", "self-hosted"])
def test_only_githubs_own_runners_are_changed(laptop, environment):
    # Stand-ins: a sudo that only takes notes, and a runner whose /mnt is the roomier disk.
    laptop.write("bin/sudo", '#!/bin/sh\necho "$*" >>asked\n', mode=0o755)
    laptop.write("bin/df", '#!/bin/sh\n[ "$3" = /mnt ] && echo 66 || echo 14\n', mode=0o755)
    asked = laptop.write("asked", "")
    env = {"RUNNER_ENVIRONMENT": environment, "RUNNER_TEMP": "temp", "PATH": "bin:/usr/bin:/bin"}

    folder = laptop.run([ACTION_FOLDER / "prepare-runner.sh"], env=env).stdout.strip()

    if environment == "github-hosted":
        assert folder == "/mnt/ctk"
        assert "apparmor_restrict_unprivileged_userns=0" in asked.read_text()
        assert "rm -rf /usr/local/lib/android" in asked.read_text()
    else:
        assert (folder, asked.read_text()) == ("temp/ctk", "")


def test_no_expression_is_ever_shell_code():
    workflows = [yaml.safe_load(path.read_text()) for path in CHECKOUT.glob(".github/workflows/*")]
    jobs = [ACTION["runs"], *(job for workflow in workflows for job in workflow["jobs"].values())]
    scripts = [step["run"] for job in jobs for step in job["steps"] if "run" in step]
    assert "ci/test" in scripts
    assert not [script for script in scripts if EXPRESSION.search(script)]


def test_every_built_in_recipe_is_published():
    workflow = yaml.safe_load((CHECKOUT / ".github/workflows/images.yml").read_text())
    assert workflow["jobs"]["recipe"]["strategy"]["matrix"]["recipe"] == built_ins.names()


def test_init_writes_a_workflow_that_never_pushes_from_a_pull_request(laptop):
    laptop.run(["git", "init", "--quiet", "--initial-branch=trunk"])
    folder = laptop.write("it's: a #project/requirements.txt", "six\n").parent

    result = laptop.ctk("init", "--github", cwd=folder)

    path = laptop.project / ".github/workflows/image.yml"
    subprocess.run([SOFTWARE / "actionlint/bin/actionlint", path], check=True)
    workflow = yaml.safe_load(path.read_text())
    assert workflow[True]["push"] == {"branches": ["trunk"]}  # YAML reads `on` as true
    assert workflow["permissions"] == {}
    check, publish = workflow["jobs"]["check"], workflow["jobs"]["publish"]
    assert "write" not in json.dumps(check["permissions"])
    assert check["steps"][1]["with"] == {"push": False, "directory": folder.name}
    assert publish["if"] == "github.event_name != 'pull_request'"
    assert publish["permissions"] == {"contents": "read", "packages": "write"}
    assert (PLACEHOLDER in path.read_text()) == (PLACEHOLDER in result.stderr)

    again = laptop.ctk("init", "--github", cwd=folder, check=False)
    assert again.returncode == 2 and "already exists" in again.stderr
