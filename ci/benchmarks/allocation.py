"""An edit and its result in a held allocation, against the bare ssh, srun and apptainer."""

from pathlib import Path

from support.layout import SOFTWARE

from benchmarks.bench import FIRST_LINE, LINKS, REPEATS, Bench
from benchmarks.staging import make_dataset
from benchmarks.with_ctk import image_on_cluster

SCRIPT = f"""\
with open("/data/set/dataset/class0/sample0.jpg", "rb") as file:
    print({FIRST_LINE!r}, len(file.read()), flush=True)
"""
# With this, the bare command needs neither a login shell nor a module.
PATH = f"/opt/slurm/bin:{SOFTWARE}/apptainer/usual/bin:/usr/bin:/bin"


def measure(bench: Bench, remote: Path) -> None:
    if not bench.wants("alloc"):
        return
    laptop, image = bench.laptop, image_on_cluster(bench)
    tar, _ = make_dataset(bench, remote, bench.workload.dataset_files // 10)
    laptop.write("staged.py", SCRIPT)
    script = bench.cluster.login.write(remote / "staged.py", SCRIPT)

    held = laptop.json("alloc", "--stage", f"set={tar}")
    with_ctk = ["ctk", "run", "--in", held["id"], "--follow", "staged.py"]
    laptop.run(with_ctk)  # this waits for the queue and the staging

    srun = f"PATH={PATH} srun --jobid {held['job_id']} --overlap"
    in_own_folder = f"cd $SLURM_TMPDIR && mkdir by-hand && tar -xf {tar} -C by-hand && pwd"
    staged = laptop.run([*bench.shared_ssh, f"{srun} sh -c '{in_own_folder}'"]).stdout.strip()
    container = f"apptainer exec --bind {staged}/by-hand:/data/set,{remote} {image}"
    bare = [*bench.shared_ssh, f"{srun} {container} python {script}"]
    laptop.run(bare)

    for link in LINKS:
        with bench.slow_link(link):
            for _ in range(REPEATS):
                bench.edit_code("staged.py")
                bench.time_job(f"ctk.inside{link}", *with_ctk)
                bench.time_job(f"bare.inside{link}", *bare)
    laptop.ctk("cancel", held["id"])
