"""--service, up to the job's script."""

from pathlib import Path

import pytest

import ctk
from ctk.common.errors import UsageError
from ctk.common.project import Project
from ctk.images.requirements import infer

SERVER = "server.py --port $CTK_SERVICE_PORT"
WORDS = ["python", "server.py", "--port", "$CTK_SERVICE_PORT"]


@pytest.fixture(autouse=True)
def _scripts(project):
    Path("server.py").write_text("import numpy\n")
    Path("client.py").write_text("import torch\n")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (SERVER, WORDS),
        ("server.py \\\n  --port '$CTK_SERVICE_PORT'\n", WORDS),
        (f"A='b c' {SERVER}", ["env", "A=b c", *WORDS]),
        ("bash -c 'a && b \"$X\"' \\; ü", ["bash", "-c", 'a && b "$X"', ";", "ü"]),
    ],
)
def test_the_text_is_split_as_a_shell_would(sim, text, words):
    assert sim.spec("client.py", service=text, service_port=8080).experiment.service == words


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"service": "sever.py"}, "--service: there is no file sever.py.\n.*server.py"),
        ({"service": "server.py 'a"}, "no closing quotation"),
        ({"service": f"{SERVER} > log"}, "cannot have '>'"),
        ({"service": f"{SERVER} &"}, "cannot have '&'"),
        ({"service": "A=b"}, "names no program"),
        ({"service": "server.py --port "}, "have no CTK_SERVICE_PORT"),
        ({"service": f"{SERVER} a\0b"}, "not UTF-8 text"),
        ({"service_port": 8080}, "port of a --service"),
        ({"service": SERVER, "service_port": 80}, "1024"),
        ({"service": SERVER, "service_port": 65536}, "65535"),
        ({"service": SERVER, "service_port": 8080, "array": "0-1"}, "cannot both have port"),
    ],
)
def test_a_mistake_is_refused_before_the_queue(sim, options, message):
    with pytest.raises(UsageError, match=message):
        sim.submit("client.py", **options)
    assert sim.submitted == []


def test_the_port_may_be_read_in_any_file(sim):
    Path("server.yaml").write_text("port: ${oc.env:CTK_SERVICE_PORT}\n")
    assert sim.spec("client.py", service="server.py").experiment.service


@pytest.mark.parametrize(
    ("service", "argument", "warning"),
    [
        (SERVER, "--url=http://:/v1", "single quotes"),
        (f"{SERVER} --out $CTK_OUTPUT_DIR", "x", "no shell runs it"),
    ],
)
def test_a_variable_that_is_lost_or_not_filled_in_gets_a_warning(
    sim, capsys, service, argument, warning
):
    sim.spec("client.py", argument, service=service)
    assert warning in capsys.readouterr().err


def test_ctk_toml_names_the_script_from_its_own_folder_and_a_flag_turns_it_off(sim, monkeypatch):
    Path("ctk.toml").write_text('[run]\nservice = "server.py"\nservice_port = 8080\n')
    Path("below").mkdir()
    monkeypatch.chdir("below")

    assert sim.spec().experiment.service == ["python", "../server.py"]
    assert "service" not in ctk.dry_run("true", service="").replace(str(sim.folder), "")


def test_clients_run_on_every_node_without_distributed_code(sim, capsys):
    spec = sim.spec("client.py", service=SERVER, nodes=2)

    assert spec.placement.resources.nodes == 2 and "warning" not in capsys.readouterr().err


def test_a_packed_server_may_hide_the_gpus_but_not_choose_one():
    ctk.add_cluster("narval", site="narval", account="def-lab")
    pack = {"array": "0-1", "pack": 2, "gpus": 2, "cluster": "narval"}

    assert "start_service" in ctk.dry_run(
        "client.py", service=f"CUDA_VISIBLE_DEVICES= {SERVER}", **pack
    )
    with pytest.raises(UsageError, match="same GPU"):
        ctk.dry_run("client.py", service=f"CUDA_VISIBLE_DEVICES=0 {SERVER}", **pack)


def test_no_server_runs_on_a_login_node(sim):
    with pytest.raises(UsageError, match="--service is for a job on compute nodes"):
        sim.spec("client.py", service=SERVER, on_login=True)

    Path("ctk.toml").write_text(f"[run]\nservice = '{SERVER}'\n")
    assert sim.spec("client.py", on_login=True).experiment.service == []


def test_a_sweeps_key_goes_where_it_is_named_and_else_to_the_clients(sim):
    sweep = {"rounds": "3,4", "seed": "1", "lr": "0.1"}
    service = f"{SERVER} {{rounds}} {{seed}}"
    experiment = sim.spec("client.py", "{seed}", service=service, sweep=sweep).experiment

    assert experiment.service_of(1) == [*WORDS, "4", "1"]
    assert experiment.command_of(1) == ["python", "client.py", "1", "--lr", "0.1"]


def test_a_trial_has_the_first_tasks_server(sim):
    sim.submit("client.py", service=f"{SERVER} {{rounds}}", sweep="rounds=3,4", smoke="")

    (trial,) = (path for path in sim.root.glob("runs/*/job.sh") if "-smoke" in path.read_text())
    assert "'$CTK_SERVICE_PORT' 3)" in trial.read_text()


def test_the_image_gets_the_servers_imports(project):
    table = infer.table(Project.find(), Path("client.py"), Path("server.py").absolute())
    assert table["pip"] == ["numpy", "torch"]


def test_status_names_the_service_and_shows_its_output(sim):
    run = sim.submit("client.py", service=SERVER)
    sim.run_job(run, "echo \"No module named 'flwr'\"; exit 3")

    ended = ctk.status(run)
    assert (ended.state, ended.exit_code, ended.error) == ("failed", 3, "No module named 'flwr'")
    assert ended.reason == "the service failed: the Python module 'flwr' is missing"
