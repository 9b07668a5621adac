"""The second site's rules, in one test, since ctk first has to install an Apptainer there."""

import pytest
from support.jobs import PYTHON, finish, log_of, reports, wait, write_script

pytestmark = pytest.mark.second_site

REPORT = """
    import json, os
    report = {
        "node": os.environ["SLURMD_NODENAME"],
        "user": os.environ["USER"],
        "cores": int(os.environ["SLURM_CPUS_ON_NODE"]),
        "gpus": os.environ["CUDA_VISIBLE_DEVICES"],
        "data": sorted(os.listdir("/data")),
    }
    json.dump(report, open(f"/outputs/{report['node']}.json", "w"))
"""
SETUP = """
export SINGULARITY_BIND=/data  # as a site's module does
export SLURM_MEM_PER_CPU=500   # beside the job's own SLURM_MEM_PER_NODE, srun refuses this
if [[ $SLURM_JOB_NAME == stuck ]]; then
    srun --exclusive --mem=0 sh -c 'touch held; sleep 600' &
    until [[ -e held ]]; do sleep 0.1; done
fi
"""


def test_jobs_follow_the_sites_rules(laptop, second_root):
    laptop.write("ctk.toml", PYTHON)
    laptop.write("site.toml", 'host = "second.test"\nrequire_gpu = true\n')  # only `second` logs in
    laptop.write("pets/cat", "meow")
    write_script(laptop, REPORT)
    options = ("--site=site.toml", "--account=lab", "--setup", SETUP, "--root", second_root)
    added = laptop.ctk("cluster", "add", "lab", "--default", *options)

    on_a_slice = ("--gpus=a100_1g.5gb:1", "--time=1", "--launcher=srun")
    stuck = laptop.json("run", "--name=stuck", *on_a_slice, "job.py")
    whole = finish(laptop, "--gpus=8", "--launcher=plain", "--data=pets=local:pets", "job.py")
    shard = finish(laptop, "--sbatch=--gres=shard:1", "job.py")
    no_gpu = laptop.ctk("shell", check=False)
    too_many_cores = laptop.ctk("run", "--gpus=4", "--cpus=20", "job.py", check=False)

    assert "SSH alias 'second'" in added.stderr
    each = {"user": "colleague", "cores": 16, "gpus": "0,1,2,3", "data": ["pets"]}
    assert reports(laptop, whole) == [each | {"node": "n009"}, each | {"node": "n010"}]
    (of_shard,) = reports(laptop, shard)
    assert of_shard["gpus"].isdecimal() and of_shard["data"] == ["README"]
    assert " --nv " in laptop.ctk("show", shard["id"]).stdout
    assert "must ask for a GPU.\nUse --gpus 1" in no_gpu.stderr
    assert "Use --cpus 16" in too_many_cores.stderr
    assert "did not start a step" in wait(laptop, stuck, "failed")["reason"]
    log = log_of(laptop, stuck)
    assert "on n011" in log and log.count("srun: error: Unable to create step") == 1
