"""Images that others have left on the cluster, and runs that leave ctk."""

import json

import pytest
from support import stand_in_hub, tiny
from support.jobs import TWO_NODES, add_cluster, fetched, finish, reports, wait, write_script
from support.layout import SOFTWARE


def publish(user, cluster):
    """Put an image in a folder of `colleague`, as a labmate would. Return that user and the file."""
    image = user.json("build", "python")
    labmate, folder = cluster.login_as("colleague"), cluster.fresh_folder("colleague")
    sif = folder / "lab-v1.sif"
    labmate.write(sif, user.path(image["path"]).read_bytes())
    labmate.sh(f"chmod 755 {folder} && chmod 644 {sif}")
    return labmate, sif, image


def test_a_labmates_image_is_used_in_place_and_pinned(newcomer, cluster):
    user = newcomer
    labmate, sif, built = publish(user, cluster)
    labmate.sh(f"ln -s {sif.name} {sif.parent}/latest.sif")
    before = labmate.sh(f"stat -c '%y %z' {sif}; ls -a {sif.parent}").stdout
    user.write("ctk.toml", f'[run]\nimage = "cluster:{sif.parent}/latest.sif"\n')
    write_script(user, "print('hello from the lab')")

    run = finish(user, "job.py")

    shown = user.json("show", run["id"])
    assert "hello from the lab" in run["log"] and "Hashing lab-v1.sif" in run["log"]
    assert shown["image_path"] == str(sif)
    for fact in ("digest", "size", "arch", "python", "glibc", "packages", "recipe"):
        assert shown["image"][fact] == built[fact]
    assert not list(cluster.login.path(cluster.scratch / "ctk").rglob("*.sif"))
    assert labmate.sh(f"stat -c '%y %z' {sif}; ls -a {sif.parent}").stdout == before


@pytest.mark.full
def test_a_wrong_import_or_a_changed_file_never_runs(newcomer, cluster):
    user = newcomer
    labmate, sif, _ = publish(user, cluster)
    user.write("ctk.toml", f'[run]\nimage = "cluster:{sif}"\n')
    write_script(user, "import no_such_package")
    assert "the job would fail as it starts" in user.ctk("run", "job.py", check=False).stderr

    held = user.json("run", "--sbatch=--hold", "--", "true")
    labmate.sh(f"printf x | dd of={sif} bs=1 seek=20000 conv=notrunc")
    cluster.login.sh(f"bash -lc 'scontrol release {held['job_id']}'")

    assert "was changed after the run was submitted" in wait(user, held, "failed")["reason"]


@pytest.mark.full
def test_a_laptop_without_apptainer_learns_the_entrypoint_on_the_cluster(laptop, cluster):
    runscript = '%runscript\n    export GREETING=hello\n    exec "$@"'
    tiny.write_definition(laptop, runscript)
    env = {"PATH": f"{tiny.APPTAINER.parent}:{laptop.env['PATH']}"}
    laptop.run([tiny.APPTAINER, "build", "site.sif", "image.def"], env=env)
    cluster.login.write(cluster.scratch / "site's, 1.sif", laptop.path("site.sif").read_bytes())
    laptop.sh("rm -r base image.def site.sif")
    laptop.env |= {"CTK_AUTO_INSTALL": "0", "CTK_HOME": str(laptop.folder / "ctk-home")}
    add_cluster(laptop, "--root", cluster.scratch / "ctk")
    source = f"cluster:$SCRATCH/{cluster.scratch.name}/site's, 1.sif"

    run = finish(laptop, "--image", source, "--", "sh", "-c", "echo $GREETING world")

    assert "hello world" in run["log"]
    assert laptop.json("inspect", source)["wrapper"] == ["/.singularity.d/runscript"]
    assert laptop.json("ship", source)["bytes_sent"] == 0
    laptop.ctk("build", source, "-o", "copy.sif")
    there = cluster.login.path(cluster.scratch / "site's, 1.sif")
    assert laptop.path("copy.sif").read_bytes() == there.read_bytes()


def unpack_on(host, user, archive, folder):
    """Give the archive to somebody who has no ctk, and return the folder that it unpacks to."""
    host.write(folder / archive, user.path(archive).read_bytes())
    host.sh(f"cd {folder} && tar -xf {archive}")
    return folder / archive.partition(".")[0]


ESTIMATE = """
    import json, os, pathlib, random, sys

    random.seed(int(os.environ["SEED"]))
    result = {
        "number": random.random(),
        "arguments": sys.argv[1:],
        "note": os.environ["NOTE"],
        "labels": pathlib.Path(os.environ["CTK_DATA_PETS"], "labels.txt").read_text(),
        "has_token": bool(os.environ["LAB_TOKEN"]),
        "rank": [os.environ[name] for name in ("SLURM_PROCID", "RANK", "WORLD_SIZE")],
    }
    pathlib.Path(f"/outputs/{os.environ['RANK']}.json").write_text(json.dumps(result))
"""
AWKWARD = 'it\'s "$HOME" `id` \\n, é\nsecond line'


def export_estimate(user, cluster):
    """Return the results of a run with two processes, which is then exported to `run.tar`."""
    cluster.login.write(cluster.scratch / "pets, 1:2/labels.txt", "cat dog")
    write_script(user, ESTIMATE)
    user.env["LAB_TOKEN"] = "0nly-0n-the-lapt0p"
    variables = ("--env", "SEED=7", "--env", f"NOTE={AWKWARD}", "--secret", "LAB_TOKEN")
    data = f"pets={cluster.scratch}/pets, 1:2"
    run = finish(user, "--procs", "2", *variables, "--data", data, "job.py", AWKWARD, "")
    user.ctk("export", run["id"], "-o", "run.tar")
    return reports(user, run)


def results_in(host, folder):
    files = sorted(host.path(folder).glob("results/outputs/*.json"))
    return [json.loads(path.read_text()) for path in files]


@pytest.mark.first_site
def test_an_export_gives_the_same_result_on_a_host_without_ctk(user, cluster):
    expected = export_estimate(user, cluster)
    host = cluster.login_as("colleague")
    folder = unpack_on(host, user, "run.tar", cluster.fresh_folder("colleague"))

    refused = host.sh(f"cd {folder} && ./run.sh", check=False)
    data = f"--data 'pets={cluster.scratch}/pets, 1:2'"
    host.sh(
        f"! command -v ctk && module load apptainer && cd {folder} && LAB_TOKEN=own ./run.sh {data}"
    )

    assert "export LAB_TOKEN=..." in refused.stderr and "--data pets=PATH" in refused.stderr
    assert results_in(host, folder) == expected and len(expected) == 2
    assert b"0nly-0n-the-lapt0p" not in user.path("run.tar").read_bytes()


@pytest.mark.full
def test_an_export_runs_under_the_oldest_apptainer_and_refuses_an_older_runtime(user, cluster):
    expected = export_estimate(user, cluster)
    folder = unpack_on(user, user, "run.tar", user.folder)
    user.write(folder / "pets/labels.txt", "cat dog")

    def repeat(runtime):
        env = {"PATH": f"{SOFTWARE / runtime}/bin:/usr/bin:/bin", "LAB_TOKEN": "own"}
        return user.run(["bash", "run.sh", "--data", "pets=pets"], cwd=folder, env=env, check=False)

    assert "is too old" in repeat("singularity").stderr
    said = repeat("apptainer/1.1.3")
    assert results_in(user, folder) == expected, user.describe(said)


STEP = """
    import json, os, pathlib, sys, urllib.request

    def read(path):
        return pathlib.Path(path).read_text()

    model = pathlib.Path(os.environ["HF_HUB_CACHE"], "models--lab--tiny")
    with open("corpus/words", "a") as file:
        file.write(" changed")
    with open("/shared/tasks", "a") as file:
        file.write(sys.argv[-1])
    result = {
        "arguments": sys.argv[1:],
        "from": read("/outputs/best") + read("checkpoint") + read("/shared/first"),
        "prepared": read("/data/prep/best"),
        "staged": read("corpus/words"),
        "model": read(model / "snapshots" / read(model / "refs/main") / "config.json"),
        "served": urllib.request.urlopen(os.environ["SERVER"] + "/checkpoint").read().decode(),
    }
    pathlib.Path("/outputs/result.json").write_text(json.dumps(result))
"""
FIRST = "cd /outputs && echo 1 >a && ln -s /outputs/a best && echo 2 | tee /shared/first >/workspace/checkpoint"
SERVER = ("--service", "python -m http.server $CTK_SERVICE_PORT")
SERVER += ("--env", "SERVER=http://$CTK_SERVICE_HOST:$CTK_SERVICE_PORT")


@pytest.mark.full
@pytest.mark.first_site
def test_an_export_repeats_a_packed_sweep_with_a_model_a_server_and_earlier_runs(user, cluster):
    first = finish(user, "--", "sh", "-c", FIRST)
    write_script(user, STEP)
    cluster.login.sh(f"cd {cluster.scratch} && echo text >words && tar -czf corpus.tgz words")
    options = ("--from", first["id"], "--data", f"prep=run:{first['id']}", "--model", "lab/tiny@v1")
    options += ("--stage", f"./corpus={cluster.scratch}/corpus.tgz:rw", "--sweep", "lr=1,2")
    with stand_in_hub.serving() as hub:
        hub.publish("lab/tiny", {"config.json": b"first"}, "v1")
        hub.publish("lab/tiny", {"config.json": b"later"}, "main")
        user.env |= {"HF_ENDPOINT": f"http://pytorch.test:{hub.port}"}
        user.env |= {"HF_HOME": str(user.folder / "huggingface")}
        run = finish(user, *options, *SERVER, "--pack", "2", "job.py")
    for each, name in ((first, "first.tar"), (run, "sweep.tar")):
        user.ctk("export", each["id"], "-o", name)
    host, top = cluster.login_as("colleague"), cluster.fresh_folder("colleague")
    unpack_on(host, user, "first.tar", top)
    folder = unpack_on(host, user, "sweep.tar", top)
    cache = f"$(cat {run['folder']}/models/cache)"
    cluster.login.sh(
        f"cd {cluster.scratch} && cp -R {cache} hub && tar -cf more.tar hub corpus.tgz"
    )
    host.write(top / "more.tar", cluster.login.path(cluster.scratch / "more.tar").read_bytes())
    given = f"--run {first['id']}=../results --data ./corpus=../corpus.tgz"

    assert "hf download lab/tiny --revision" in host.sh(f"{folder}/run.sh", check=False).stderr
    host.sh(f"cd {top} && tar -xf more.tar && module load apptainer && first/run.sh")
    host.sh(f"cd {folder} && module load apptainer && HF_HUB_CACHE=../hub ./run.sh {given}")

    expected, results = fetched(user, run), host.path(folder / "results")
    for name in ("tasks/0/outputs/result.json", "tasks/1/outputs/result.json"):
        assert (results / name).read_text() == (expected / name).read_text()
    assert (results / "shared/tasks").read_text() == "12"


@pytest.mark.full
@pytest.mark.first_site
def test_one_machine_repeats_a_servers_clients_on_two_nodes(user, cluster):
    client = "import os, urllib.request as web; e = os.environ; web.urlopen(e['SERVER']); "
    client += "print(e['WORLD_SIZE'], file=open(f\"/outputs/{e['RANK']}.json\", 'w'))"
    run = finish(user, *TWO_NODES, *SERVER, "--", "python", "-c", client)
    user.ctk("export", run["id"], "-o", "run.tar")
    host = cluster.login_as("colleague")
    folder = unpack_on(host, user, "run.tar", cluster.fresh_folder("colleague"))

    host.sh(f"cd {folder} && module load apptainer && ./run.sh")

    assert results_in(host, folder) == reports(user, run) == [2, 2]
