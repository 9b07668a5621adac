"""What scripts that were written for a cluster take for granted."""

import json
import re

import pytest
from support import VENV, faults
from support.jobs import LIBRARIES, TWO_NODES, add_cluster, fetched, finish, reports, write_script

GIT = "git -c user.name=T -c user.email=t@example.org"


def test_a_job_has_the_sites_folders_scontrol_git_and_enough_open_files(user, cluster):
    cluster.login.sh(f"cd {cluster.scratch}; mkdir group other; ln -s group link; echo 42 >other/n")
    user.write("lab.toml", f'folders = ["{cluster.scratch}/other", "/not/there"]\n')
    setup = f"ulimit -Sn 1024; export SCRATCH={cluster.scratch}/link PROJECT=only-a-name"
    add_cluster(user, "--site", "lab.toml", "--setup", setup, "--root", cluster.scratch / "own")
    write_script(
        user,
        """
        import json, os, subprocess, sys
        def output(line): return subprocess.check_output(line, shell=True, text=True)
        shards = [open(__file__) for _ in range(1500)]
        open(f"{os.environ['SCRATCH']}/from-{os.environ['NODE_RANK']}", "w").close()
        report = {
            "user": os.environ["USER"], "project": os.environ.get("PROJECT"), "n": open(sys.argv[1]).read(),
            "nodes": output("scontrol show hostnames $SLURM_JOB_NODELIST").split(),
            "git": output("git rev-parse HEAD; git status --short --branch; git diff | tail -n 1"),
        }
        json.dump(report, open(f"/outputs/{os.environ['NODE_RANK']}.json", "w"))
        """,
    )
    commit = user.sh(
        f"""echo 1 >notes; git init -qb trial; git add .; {GIT} commit -qm first
        echo 2 >notes; git rev-parse HEAD"""
    )

    run = finish(user, *TWO_NODES, "job.py", cluster.scratch / "other/n")

    expected = {
        "user": cluster.login.user,
        "project": None,
        "n": "42\n",
        "nodes": ["n009", "n010"],
        "git": f"{commit.stdout.strip()}\n## trial\n M notes\n+2\n",
    }
    assert reports(user, run) == [expected, expected]
    assert cluster.login.sh(f"ls {cluster.scratch}/group").stdout.split() == ["from-0", "from-1"]
    assert "WARNING" not in run["log"]
    assert not (fetched(user, run) / "workspace").exists()


def test_an_offline_wandb_run_has_the_commit_and_its_artifact_comes_home(user):
    user.write("ctk.toml", LIBRARIES)
    write_script(
        user,
        """
        import json, pathlib, wandb
        pathlib.Path("weights.txt").write_text("trained")
        with wandb.init(project="tiny", mode="offline") as run:
            model = wandb.Artifact("model", type="model")
            model.add_file("weights.txt")
            run.log_artifact(model)
            paths = [entry.local_path for entry in model.manifest.entries.values()]
            json.dump([run.settings.git_commit, paths], open("/outputs/run.json", "w"))
        """,
    )
    commit = user.sh(f"git init -q; git add .; {GIT} commit -qm first; git rev-parse HEAD")
    run = finish(user, "--env", "WANDB_ERROR_REPORTING=false", "job.py")

    said = user.ctk("fetch", "-o", "results").stderr

    noted, (staged,) = json.loads(user.path("results/outputs/run.json").read_text())
    link, folder = re.search(r"W&B run: (ln .*) && wandb sync (\S+)", said).groups()
    (history,) = user.path(folder).glob("*.wandb")
    assert noted == commit.stdout.strip() and staged.encode() in history.read_bytes()
    assert user.sh(f"{link} && cat {staged}; rm /tmp/.ctk-{run['id']}-0").stdout == "trained"


JOB_SCRIPT = """#!/bin/bash
#SBATCH --job-name=by-hand
#SBATCH -N 2 --ntasks-per-node 2
#SBATCH --gpus-per-task=a100:1
#SBATCH --mem-per-cpu=1G --time=5
module load python
export GREETING="good day"
RATE=0.1
srun --label python3 job.py --rate $RATE --work "$SLURM_TMPDIR/a b"
"""


def test_a_job_script_becomes_the_projects_settings(user):
    user.write("ctk.toml", '[image]\nextends = "python"\n')
    user.write("job.sh", JOB_SCRIPT)
    write_script(
        user,
        """
        import json, os, sys
        report = [os.environ["GREETING"], os.environ["CUDA_VISIBLE_DEVICES"].count(","), *sys.argv[1:]]
        json.dump(report, open(f"/outputs/{os.environ['SLURM_PROCID']}.json", "w"))
        """,
    )

    refused = user.ctk("run", "job.sh", check=False)
    said = user.ctk("init", "--from-sbatch", "job.sh").stderr
    run = finish(user)

    assert refused.returncode == 2 and "ctk run --name=by-hand --time=5" in refused.stderr
    assert "line 6: module load python" in said
    assert run["name"] == "by-hand"
    assert reports(user, run) == [["good day", 0, "--rate", "0.1", "--work", "/tmp/a b"]] * 4


@pytest.mark.full
def test_pytorch_compiles_a_cpp_extension(user):
    user.write("ctk.toml", LIBRARIES)
    write_script(
        user,
        """
        from torch.utils.cpp_extension import load_inline
        print("got", load_inline("tiny", "int seven() { return 7; }", functions=["seven"]).seven())
        """,
    )
    assert "got 7" in finish(user, "--cluster", "local", "job.py")["log"]


@pytest.mark.full
def test_gitpython_and_the_users_folders_work_on_this_machine_too(local_user):
    local_user.write("ctk.toml", '[image]\npip = ["gitpython"]\n')
    write_script(
        local_user,
        """
        import git, os
        shards = [open(__file__) for _ in range(1500)]
        print("found", git.Repo(search_parent_directories=True).head.commit.hexsha, os.environ["SCRATCH"])
        """,
    )
    commit = local_user.sh(f"git init -q; git add .; {GIT} commit -qm first; git rev-parse HEAD")

    ran = local_user.sh(f"ulimit -Sn 1024; SCRATCH=/tmp {VENV}/bin/ctk run --cluster local job.py")

    assert f"found {commit.stdout.strip()} /tmp" in ran.stdout


@pytest.mark.full
@pytest.mark.exclusive
def test_ctks_programs_run_where_the_nodes_disk_is_mounted_with_noexec(user, cluster):
    node = cluster.nodes[0]
    user.write("lab.toml", 'node_scratch = "/localscratch/noexec"\n')
    add_cluster(user, "--site", "lab.toml")
    with faults.small_disk(node, "/localscratch/noexec", megabytes=50) as disk:
        disk.remount("noexec")
        run = finish(user, "--sbatch=--nodelist=n009", "--", "scontrol", "show", "hostnames")

    assert "\nn009\n" in run["log"]
    assert cluster.login.path(run["folder"]).joinpath("attempts/1/bin.n009").is_dir()


@pytest.mark.full
def test_a_folder_that_the_site_has_bound_already_causes_no_warning(user, cluster):
    user.write("lab.toml", 'folders = ["/scratch"]\n')
    add_cluster(user, "--site", "lab.toml", "--setup", "export APPTAINER_BIND=/scratch")
    log = finish(user, "--", "sh", "-c", "ls -d $SCRATCH")["log"]
    assert "/scratch/researcher\n" in log and "WARNING" not in log
