"""The folder that a sweep's tasks share, and real Hydra, Optuna and Orion in sweeps."""

import json
import re
import shlex

import pytest
from support.jobs import fetched, finish, log_of, wait, write_script
from support.manual import blocks

PAGE = "docs/studies.md"
HYDRA = '[image]\nextends = "python"\npip = ["hydra-core", "hydra-submitit-launcher"]\n'
APP = """
    import json, hydra, omegaconf

    @hydra.main(version_base=None, config_path="conf", config_name="config")
    def main(cfg):
        print("got", json.dumps(omegaconf.OmegaConf.to_container(cfg, resolve=True)))

    if __name__ == "__main__":
        main()
"""
# Runs a command once both tasks are there, so that they work on the study at the same time.
TOGETHER = """
    touch "$CTK_SHARED_DIR/ready.$SLURM_ARRAY_TASK_ID"
    until [ -e /shared/ready.0 ] && [ -e /shared/ready.1 ]; do sleep 0.1; done
    "$@"
"""


def on_both_nodes(user, cluster, *options, command):
    """Run an array of two tasks, one on each node."""
    write_script(user, TOGETHER, "together.sh")
    run = user.json("run", "--sbatch=--hold", "--cpus=1", *options, "together.sh", *command)
    for task, node in enumerate(cluster.nodes):
        job = f"JobId={run['job_id']}_{task}"
        cluster.slurm("scontrol", "update", job, f"ReqNodeList={node.name}")
    cluster.slurm("scontrol", "release", run["job_id"])
    wait(user, run)
    logs = [log_of(user, run, "--task", str(task)) for task in (0, 1)]
    assert all(f"on {node.name} ===" in log for node, log in zip(cluster.nodes, logs, strict=True))
    return run, logs


def command_in_manual(word):
    """The words after `ctk run`."""
    (line,) = (line for line in blocks(PAGE, "sh") if word in line)
    return shlex.split(line)[2:]


def configs_in(log):
    return [json.loads(line) for line in re.findall(r"(?m)got (\{.*)$", log)]


@pytest.fixture
def hydra_user(user):
    user.write("ctk.toml", HYDRA)
    write_script(user, APP, "app.py")
    user.write("conf/config.yaml", "defaults: [{db/engine: a}, _self_]\nrate: 0.1\nopt: {lr: 1}\n")
    for name in "ab":
        user.write(f"conf/db/engine/{name}.yaml", f"name: {name}\n")
    return user


def test_tasks_on_two_nodes_share_a_folder_that_is_fetched(user, cluster):
    command = ["sh", "-c", "echo $SLURMD_NODENAME >/shared/from.$SLURM_ARRAY_TASK_ID"]
    run, _ = on_both_nodes(user, cluster, "--array=0-1", command=command)

    files = sorted((fetched(user, run) / "shared").glob("from.*"))
    assert [path.read_text().strip() for path in files] == [node.name for node in cluster.nodes]


@pytest.mark.full
def test_a_later_run_starts_with_a_copy_and_a_trial_leaves_no_trace(user):
    write_script(user, 'echo "$1" >>/shared/log; [ "$1" != b ] || [ "$FIXED" ]', "job.sh")
    sweep = ("--sweep=k=a,b", "--max-parallel=1", "--smoke=trial")
    first = finish(user, *sweep, "job.sh", "{k}", state="failed")
    again = user.json("rerun", first["id"], "--failed", "--env=FIXED=1", "--follow")
    later = finish(user, "--from", f"{again['id']}/1", "job.sh", "c")

    logs = [(fetched(user, run) / "shared/log").read_text() for run in (first, again, later)]
    assert logs == ["a\nb\n", "a\nb\nb\n", "a\nb\nb\nc\n"]


@pytest.mark.full
def test_a_bind_or_an_image_keeps_its_own_shared(user, cluster):
    cluster.login.write(cluster.scratch / "lab/theirs", "")
    write_script(user, 'ls /shared >"$CTK_SHARED_DIR/seen"', "job.sh")
    bound = finish(user, f"--bind={cluster.scratch}/lab:/shared", "job.sh")
    user.write("ctk.toml", '[image]\nextends = "python"\nrun = ["mkdir -p /shared/built"]\n')
    built = finish(user, "job.sh")

    assert (fetched(user, bound) / "shared/seen").read_text() == "theirs\n"
    assert (fetched(user, built) / "shared/seen").read_text() == "built\n"


@pytest.mark.full
def test_hydra_reads_each_value_of_a_sweep(hydra_user):
    texts = ["a, b", "epoch=3.ckpt", "it's \\", 'é "x" \\\' (y)', "[a] [b]", '{"a": 1}', "~/x#1"]
    row = {f"+text{number}": text for number, text in enumerate(texts)}
    hydra_user.write("rows.jsonl", json.dumps(row | {"db/engine": "b", "size": "${rate}"}))
    sweep = ("--sweep-file=rows.jsonl", "--sweep=opt.lr=[1,2],1e-4", "--sweep=rate=5")
    command = ("python", "-m", "app", "rate=9", "+size=0", "--config-name", "config")

    run = finish(hydra_user, *sweep, "--smoke=rate=6", *command)

    expected = {key[1:]: text for key, text in row.items()}
    expected |= {"db": {"engine": {"name": "b"}}, "rate": 5, "size": 5}
    for task, rate in enumerate(([1, 2], 1e-4)):
        log = log_of(hydra_user, run, "--task", str(task))
        assert configs_in(log) == [expected | {"opt": {"lr": rate}}]


def test_the_command_that_ctk_offers_runs_the_trials_of_the_multirun(hydra_user):
    hydra_user.write(
        "conf/grid.yaml",
        "defaults: [config, {override hydra/launcher: submitit_slurm}, _self_]\n"
        "hydra: {mode: MULTIRUN, launcher: {timeout_min: 4}, sweeper: {params: {rate: '1,2'}}}\n",
    )
    refused = hydra_user.ctk("run", "app.py", "-cn", "grid", "+seed=range(1)", check=False)
    assert refused.returncode == 2 and hydra_user.json("status", "--all") == []

    run = finish(hydra_user, *shlex.split(refused.stderr.splitlines()[-1])[2:])

    trials = sorted((config["rate"], config["seed"]) for config in configs_in(run["log"]))
    assert trials == [(1, 0), (2, 0)] and len(run["tasks"]) == 2


@pytest.mark.full
def test_what_only_hydra_finds_is_explained(hydra_user):
    reasons = {
        "-m hydra/launcher=submitit_slurm": "submitit tried to queue jobs",
        "--rate 1": "takes rate=VALUE and not --rate",
        "rate=1,2": "several values for rate",
        "rat=1": "config has no rat",
    }
    hydra_user.write("rows.jsonl", "\n".join(json.dumps({"words": words}) for words in reasons))
    command = ("sh", "-c", "python app.py $0", "{words}")  # which ctk cannot check beforehand

    run = finish(hydra_user, "--sweep-file=rows.jsonl", *command, state="failed")

    for task, reason in zip(run["tasks"], reasons.values(), strict=True):
        assert reason in task["reason"]


@pytest.mark.full
def test_submitit_without_slurm_runs_its_work_in_the_job(hydra_user):
    source = "import submitit\nprint('got', submitit.AutoExecutor('jobs').submit(abs, -7).result())"
    write_script(hydra_user, source)
    assert "got 7" in finish(hydra_user, "job.py")["log"]

    run = finish(hydra_user, "app.py", "-m", "hydra/launcher=submitit_local", "rate=1,2")
    assert "ctk run --sweep rate=1,2 app.py" in run["log"]
    logs = "".join(path.read_text() for path in fetched(hydra_user, run).rglob("*_log.out"))
    assert sorted(config["rate"] for config in configs_in(logs)) == [1, 2]


@pytest.mark.full
def test_optuna_workers_on_two_nodes_fill_one_study(user, cluster):
    user.write("ctk.toml", '[image]\nextends = "python"\npip = ["optuna"]\n')
    user.write("search.py", blocks(PAGE, "python")[0])
    *options, script = command_in_manual("search.py")

    run, logs = on_both_nodes(user, cluster, *options, command=["python", script])

    numbers = [list(map(int, re.findall(r"Trial (\d+) finished", log))) for log in logs]
    assert list(map(len, numbers)) == [10, 10] and sorted(numbers[0] + numbers[1]) == [*range(20)]
    reader = (
        "import optuna; from optuna.storages.journal import *\n"
        "storage = JournalStorage(JournalFileBackend('/data/study/study.log'))\n"
        "print('trials', len(optuna.load_study(study_name='search', storage=storage).trials))"
    )
    study = f"--data=study={user.json('fetch', run['id'])['path']}/shared"
    assert "trials 20" in finish(user, "--cluster=local", study, "python", "-c", reader)["log"]


@pytest.mark.full
def test_orion_workers_on_two_nodes_fill_one_experiment(user, cluster):
    user.write("ctk.toml", "")
    user.write("requirements.txt", blocks(PAGE, "text")[1])
    user.write("train.py", blocks(PAGE, "python")[1] + "print('tried', parser.parse_args().rate)\n")
    words = command_in_manual("orion hunt")
    start = words.index("orion")

    run, logs = on_both_nodes(user, cluster, *words[:start], command=words[start:])

    tried = [re.findall(r"tried (\S+)", log) for log in logs]
    assert list(map(len, tried)) == [3, 3] and len({*tried[0], *tried[1]}) == 6
    assert (fetched(user, run) / "shared/orion.pkl").is_file()
    later = ("--from", f"{run['id']}/0", "--env=ORION_DB_ADDRESS=/shared/orion.pkl")
    assert re.search(r"completed +6\b", finish(user, *later, "orion", "status")["log"])
