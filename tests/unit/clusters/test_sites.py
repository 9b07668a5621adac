"""Each site's scripts against its documented rules. No site is contacted."""

import pytest
from support.offline import directives

import ctk
from ctk.clusters import profile, site

ALLIANCE = {"--account": "def-x", "--time": "01:00:00", "--nodes": "1"}
AIP = ALLIANCE | {"--account": "aip-x"}
FOUR_GPUS = {
    "narval": ALLIANCE | {"--gpus-per-node": "a100:4", "--cpus-per-task": "48", "--mem": "496G"},
    "rorqual": ALLIANCE | {"--gpus-per-node": "h100:4", "--cpus-per-task": "64", "--mem": "496G"},
    "fir": ALLIANCE | {"--gpus-per-node": "h100:4", "--cpus-per-task": "48", "--mem": "1120G"},
    "nibi": ALLIANCE | {"--gpus-per-node": "h100:4", "--cpus-per-task": "56", "--mem": "1000G"},
    "trillium": ALLIANCE | {"--gpus-per-node": "h100:4", "--cpus-per-task": "96"},
    "killarney": AIP | {"--gpus-per-node": "l40s:4", "--cpus-per-task": "64", "--mem": "480G"},
    "tamia": AIP | {"--gpus-per-node": "h100:4", "--cpus-per-task": "48", "--mem": "480G"},
    "vulcan": AIP | {"--gpus-per-node": "l40s:4", "--cpus-per-task": "64", "--mem": "480G"},
    "mila": {"--partition": "long", "--time": "03:00:00", "--nodes": "1"}
    | {"--gres": "gpu:l40s:4", "--cpus-per-task": "48", "--mem": "1000G"},
    "csd3": {"--account": "LAB-SL2-GPU", "--partition": "ampere", "--time": "01:00:00"}
    | {"--nodes": "1", "--gres": "gpu:4", "--cpus-per-task": "128"},
    "octopus": {"--account": "p1", "--partition": "gpu", "--time": "01:00:00", "--nodes": "4"}
    | {"--gres": "gpu:v100d32q:1", "--cpus-per-task": "8", "--mem": "32000M"},
}
ON_EVERY_SITE = (
    "--job-name",
    "--ntasks-per-node",
    "--chdir",
    "--output",
    "--open-mode",
    "--no-requeue",
)


def script_for(name, **options):
    ctk.add_cluster(name, site=name, account=FOUR_GPUS[name].get("--account"))
    return ctk.dry_run("train.py", cluster=name, **options)


@pytest.mark.parametrize("name", site.built_in_names())
def test_four_gpus(project, name):
    script = script_for(name, gpus=4)

    asked = {key: value for key, value in directives(script).items() if key not in ON_EVERY_SITE}
    assert asked == FOUR_GPUS[name]
    assert ("module load apptainer" in script) == (name not in ("mila", "csd3"))
    assert ("WANDB_MODE=offline" in script) == (
        name in ("narval", "rorqual", "trillium", "tamia", "vulcan")
    )
    assert "require_driver=yes" in script
    assert profile.load(name).sources


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("narval", {"gpus": 6}, {"--nodes": "2", "--gpus-per-node": "a100:3"}),
        ("narval", {"gpus": "a100_2g.10gb:1"}, {"--cpus-per-task": "3", "--mem": "31G"}),
        ("narval", {"cpus": 4}, {"--mem": "16G"}),
        ("trillium", {"gpus": 8, "mem": "1G"}, {"--nodes": "2", "--mem": None}),
        ("tamia", {"gpus": "H200:16"}, {"--nodes": "2", "--gpus-per-node": "h200:8"}),
        ("mila", {"gpus": 2, "partition": "main"}, {"--cpus-per-task": "8", "--mem": "48G"}),
        ("mila", {"gpus": "h100:4"}, {"--partition": "short-unkillable", "--mem": "1000G"}),
        ("mila", {"gpus": 1, "partition": "main-grace"}, {"--cpus-per-task": "8", "--mem": "48G"}),
        ("mila", {"partition": "main", "mem": "64G"}, {"--partition": "main", "--mem": "64G"}),
        (
            "nibi",
            {"gpus": "h100_1g.10gb:1"},
            {"--gpus-per-node": "nvidia_h100_80gb_hbm3_1g.10gb:1"},
        ),
        ("rorqual", {"gpus": "h100_40gb:1"}, {"--cpus-per-task": "8", "--mem": "62G"}),
        ("fir", {"gpus": 1, "sbatch": "--mem-per-cpu 2G"}, {"--mem": None, "--mem-per-cpu": "2G"}),
    ],
)
def test_other_requests(project, name, options, expected):
    asked = directives(script_for(name, **options))
    assert {key: asked.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("trillium", {"gpus": 2}, "would work: 1, 4, 8, 12"),
        ("trillium", {"time": "5m"}, "Use --time 15m"),
        ("trillium", {}, r"must ask for a GPU\.\nUse --gpus 1"),
        ("tamia", {"gpus": 1}, "would work: 4, 8, 12"),
        ("tamia", {"time": "2d"}, "Use --time 1d"),
        ("csd3", {"gpus": 6}, "would work: 1, 2, 3, 4, 8, 12"),
        ("csd3", {"gpus": 1, "account": "LAB-CPU"}, r"like '\*-GPU'"),
        ("killarney", {"gpus": 1, "account": "def-x"}, "like 'aip-"),
        ("narval", {"gpus": "a10:1"}, "Did you mean 'a100'"),
        ("narval", {"gpus": "a100_1g.5gb:2"}, "at most 1 × a100_1g.5gb"),
        ("narval", {"gpus": 5, "nodes": 2}, "would work: 2, 4, 6, 8"),
        ("mila", {"gpus": "h100:1"}, r"would work: 4\.$"),
        ("mila", {"partition": "unkillable", "cpus": 4}, "at most --cpus 2"),
        ("mila", {"gpus": 1, "partition": "main", "mem": "64G"}, "at most --mem 48G"),
        ("mila", {"gpus": "h100:8"}, "at most 4 × h100"),
        ("mila", {"gpus": 2, "partition": "unkillable"}, "at most --gpus 1"),
        ("octopus", {"gpus": 1, "time": "1d"}, "Use --time 6h"),
    ],
)
def test_what_a_site_would_never_run_is_refused(project, name, options, message):
    with pytest.raises(ctk.UsageError, match=message):
        script_for(name, **options)


def test_a_missing_account_is_refused(project):
    ctk.add_cluster("aub", site="octopus", default=True)
    with pytest.raises(ctk.UsageError, match="ctk cluster add aub --account"):
        ctk.dry_run("train.py")


@pytest.mark.parametrize(
    ("old", "new"), [("Béluga", "rorqual"), ("cedar", "fir"), ("Graham", "nibi")]
)
def test_a_retired_cluster_gives_its_successor(project, capsys, old, new):
    assert ctk.add_cluster("old", site=old).host == f"{new}.alliancecan.ca"
    assert f"its successor, {new}" in capsys.readouterr().err


def test_a_lab_extends_a_site_and_a_profile_overrides_both(project):
    (project / "lab.toml").write_text(
        'extends = "mila"\nqos = "lab"\nsbatch = ["--exclude=cn-1"]\ntime = "1h"'
    )
    ctk.add_cluster("lab", site="lab.toml", default=True)
    path = profile.path_of("lab")
    path.write_text(path.read_text() + '# mine\ntime = "2h"\n')
    ctk.add_cluster("lab", account="me")

    asked = directives(ctk.dry_run("train.py", gpus=1))

    assert [asked[key] for key in ("--qos", "--exclude", "--time", "--account")] == [
        "lab",
        "cn-1",
        "02:00:00",
        "me",
    ]
    assert "# mine" in path.read_text() and profile.load("lab").port == 2222


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "lab.toml"', "circular"),
        ('gpus = [{type = "a", per_nod = 4, per_node = 4}]', "Did you mean 'per_node'"),
        ('max_time = "soon"', "lab.toml: 'soon' is not a duration"),
    ],
)
def test_a_bad_site_file_saves_no_profile(project, text, message):
    (project / "lab.toml").write_text(text)
    with pytest.raises(ctk.UsageError, match=message):
        ctk.add_cluster("lab", site="lab.toml")
    assert ctk.list_clusters() == []


def test_a_site_files_ending_may_be_in_capitals(project):
    (project / "Lab.TOML").write_text('host = "login.lab.invalid"')
    assert ctk.add_cluster("lab", site="Lab.TOML").host == "login.lab.invalid"
