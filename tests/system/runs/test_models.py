"""--model and --on-login. A stand-in for the hub gives gated models, moving branches and cuts."""

import json
import os
import random
import shlex

import pytest
from support import stand_in_hub
from support.host import wait_until
from support.jobs import (
    PYTORCH,
    TWO_NODES,
    add_cluster,
    as_on_another_laptop,
    finish,
    log_of,
    reports,
    wait,
    write_script,
)
from support.network import offered_to_login
from support.stand_in_hub import TOKEN

TINY, REAL = "lab/tiny", "sentence-transformers/all-MiniLM-L6-v2"
FILES = {"config.json": b"first", "model.safetensors": random.Random(0).randbytes(25_000_000)}
WITH_HUB = '[image]\nextends = "python"\npip = ["huggingface_hub{}"]\n'
LOAD = f"""
    from huggingface_hub import hf_hub_download
    print("loaded", open(hf_hub_download("{TINY}", "config.json")).read())
    """


@pytest.fixture
def hub(user):
    with stand_in_hub.serving() as hub:
        hub.first = hub.publish(TINY, FILES, "main", "v1")
        hub.gated.add(TINY)
        user.env |= {
            "HF_ENDPOINT": f"http://pytorch.test:{hub.port}",
            "HF_HOME": str(user.folder / "huggingface"),
            "HF_TOKEN": TOKEN,
        }
        yield hub


def set_up_logins(user, cluster, variables):
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    add_cluster(user, "--root", cluster.scratch / "own", "--setup", f"export {exports}")


def files_with_token(cluster):
    return cluster.login.sh(f"grep -rlF {TOKEN} {cluster.scratch} || true").stdout


def test_a_job_gets_a_real_model_and_what_the_login_node_made(user):
    user.env["HF_HOME"] = str(user.folder / "huggingface")
    script = """
        cd "$HF_HUB_CACHE"/models--* && cd "snapshots/$(cat refs/main)" && pwd
        cat /data/made/host config.json && head -c 999 model.safetensors | grep -aq embeddings
        """

    made = user.json("run", "--on-login", "--", "sh", "-c", "uname -n > /outputs/host")
    options = ("--model", REAL, "--data", f"made=run:{made['id']}")
    run = finish(user, *options, "--", "sh", "-c", script)

    (model,) = user.json("show", run["id"])["models"]
    assert f"snapshots/{model['commit']}\nlogin\n" in run["log"] and "BertModel" in run["log"]


@pytest.mark.full
@pytest.mark.parametrize("version", ["", "==0.23.5"])
def test_the_login_node_downloads_and_goes_on_after_a_cut(user, cluster, hub, version):
    user.write("ctk.toml", WITH_HUB.format(version) + f'[run]\nmodel = "{TINY}"\n')
    write_script(user, LOAD)
    set_up_logins(user, cluster, {"HF_HOME": cluster.scratch / "my cache"})

    with offered_to_login(hub.port):
        hub.bytes_until_outage = 5 + 20 * 2**20  # the library writes 10 MiB at a time
        cut = user.ctk("run", "job.py", check=False)
        hub.bytes_until_outage = None
        run = finish(user, "job.py")
        again = finish(as_on_another_laptop(user), "job.py")

    assert cut.returncode and "Queued" not in cut.stderr, cut.stderr
    assert "on the login node" in run["log"] and "through this machine" not in run["log"]
    assert "loaded first" in run["log"] and "loaded first" in again["log"]
    assert cluster.login.path(cluster.scratch / "my cache/hub/models--lab--tiny").exists()
    assert files_with_token(cluster) == "" and TOKEN not in cut.stderr + run["log"]
    # The other laptop's logins have no HF_HOME, so that is another cache.
    assert hub.sent == {name: 2 * len(content) for name, content in FILES.items()}


@pytest.mark.full
def test_a_queued_job_keeps_its_commit_and_a_second_laptop_sends_nothing(user, cluster, hub):
    user.write("ctk.toml", WITH_HUB.format(""))
    write_script(user, LOAD)
    queued = user.json("run", "--model", TINY, "--sbatch=--hold", "job.py")
    hub.publish(TINY, FILES | {"config.json": b"second"}, "main")

    later = finish(as_on_another_laptop(user), "--model", TINY, "job.py")
    cluster.login.sh(f"bash -lc 'scontrol release {queued['job_id']}'")
    wait(user, queued)
    lacking = finish(
        user, "--model", TINY, "--", "hf", "download", "lab/other", "x", state="failed"
    )

    assert "loaded second" in later["log"] and "loaded first" in log_of(user, queued)
    assert hub.sent["model.safetensors"] == len(FILES["model.safetensors"])
    assert "--model ID" in lacking["next_step"], lacking


@pytest.mark.full
def test_a_shell_and_a_run_in_an_allocation_have_its_model(user, hub):
    show = ("sh", "-c", 'cat "$HF_HUB_CACHE/models--lab--tiny/refs/main"')
    held = user.json("alloc", "--model", f"{TINY}@v1")
    try:
        run = finish(user, "--in", held["id"], "--", *show)
        visit = user.ctk("exec", held["id"], "--", *show)
    finally:
        user.ctk("cancel", held["id"])

    assert hub.first in run["log"] and hub.first in visit.stdout


@pytest.mark.full
def test_a_local_run_uses_the_cache_of_this_machine(user, hub):
    user.write("ctk.toml", WITH_HUB.format(""))
    write_script(user, LOAD)

    run = finish(user, "--cluster", "local", "--model", f"{TINY}@v1", "job.py")

    assert "loaded first" in run["log"]
    assert user.path(user.folder / "huggingface/hub/models--lab--tiny").exists()


@pytest.mark.full
def test_a_run_on_the_login_node_downloads_and_outlives_its_ctk(user, cluster, hub):
    user.write("ctk.toml", WITH_HUB.format(""))
    write_script(user, LOAD)
    options = ("--env", f"HF_ENDPOINT={user.env['HF_ENDPOINT']}", "--secret", "HF_TOKEN")

    with offered_to_login(hub.port):
        online = user.ctk("run", "--on-login", *options, "job.py")
    offline = finish(user, "--env", "HF_HUB_OFFLINE=1", "job.py")
    follower = user.start("run", "--on-login", "--", "sh", "-c", "touch /outputs/began; sleep 600")
    runs = cluster.login.path(cluster.scratch / "own/runs")
    wait_until(lambda: list(runs.glob("*/outputs/began")), timeout=300)
    follower.kill()
    follower.communicate()

    assert "loaded first" in online.stdout and "loaded first" in offline["log"]
    assert user.json("status", "--all")[0]["state"] == "running"
    assert user.json("cancel")["state"] == "cancelled"
    assert files_with_token(cluster) == ""


@pytest.mark.full
@pytest.mark.first_site
def test_the_login_node_reaches_the_real_hub_through_its_proxy(user, cluster, proxy):
    user.write("ctk.toml", WITH_HUB.format(""))
    timeouts = {name: value for name, value in os.environ.items() if name.startswith("HF_HUB_")}
    set_up_logins(user, cluster, proxy | timeouts)
    write_script(
        user,
        f"""
        from urllib.request import urlopen
        from huggingface_hub import hf_hub_download, hf_hub_url
        cached = open(hf_hub_download("{REAL}", "config.json", local_files_only=True), "rb")
        assert urlopen(hf_hub_url("{REAL}", "config.json")).read() == cached.read()
        """,
    )

    run = finish(user, "--on-login", "--model", REAL, "job.py")

    assert f"Downloading {REAL} on the login node" in run["log"], run["log"]
    assert "through this machine" not in run["log"], run["log"]


@pytest.mark.full
@pytest.mark.first_site
def test_a_real_model_is_fine_tuned_on_two_nodes_with_no_route_out(user):
    user.env["HF_HOME"] = str(user.folder / "huggingface")
    user.write("ctk.toml", PYTORCH.replace("scikit-learn", "transformers"))
    write_script(
        user,
        f"""
        import json, socket, torch, torch.distributed as dist
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        routes = [line.split()[1] for line in open("/proc/net/route")]
        dist.init_process_group("gloo")
        torch.set_num_threads(1)
        torch.manual_seed(0)
        tokenizer = AutoTokenizer.from_pretrained("{REAL}")
        model = AutoModelForSequenceClassification.from_pretrained("{REAL}", num_labels=2)
        weights = model.base_model.encoder.layer[0].output.dense.weight
        before = weights.detach().clone()
        model = torch.nn.parallel.DistributedDataParallel(model)
        texts = [["a dog barks", "the train is late"], ["cats purr", "a bus stops"]][dist.get_rank()]
        batch = tokenizer(texts, padding=True, return_tensors="pt")
        optimizer, losses = torch.optim.AdamW(model.parameters(), lr=2e-4), []
        for _ in range(8):
            loss = model(**batch, labels=torch.tensor([0, 1])).loss
            loss.backward(); optimizer.step(); optimizer.zero_grad()
            losses.append(loss.item())
        change = (weights - before).abs().sum().item()
        report = dict(node=socket.gethostname(), routes=routes, losses=losses, change=change)
        json.dump(report, open(f"/outputs/{{dist.get_rank()}}.json", "w"))
        dist.destroy_process_group()
        """,
    )

    run = finish(user, *TWO_NODES, "--model", REAL, "job.py", timeout=1800)

    first, second = reports(user, run)
    assert "through this machine" in run["log"], run["log"]
    assert first["node"] != second["node"] and first["change"] == second["change"] > 0
    assert "00000000" not in first["routes"] + second["routes"]  # the default route
    assert first["losses"][-1] < first["losses"][0] - 0.05, json.dumps(first)
