"""`ctk doctor --gpu` at the second site, from a laptop that stands in for a Mac."""

import re

import pytest
from support.jobs import PYTORCH, add_cluster

SECRET = "a-planted-secret"


@pytest.mark.full
def test_the_report_proves_the_site_and_holds_no_secret(second_user, second_root):
    user, setup = second_user, f"export LICENSE={SECRET}; echo $LICENSE"
    add_cluster(user, "--root", second_root, "--account=lab", "--setup", setup, host="second")
    user.write("ctk.toml", f'{PYTORCH}\n[run]\ngpus = "a100:8"\nsecret = ["MY_KEY"]')
    user.env["MY_KEY"] = SECRET

    result = user.ctk("doctor", "--gpu", check=False, timeout=1800)

    rows = re.findall(r"^  (\w+) +(\S+(?: \S+)?)  +(.*)", result.stdout, re.MULTILINE)
    passed = {name: detail for verdict, name, detail in rows if verdict == "ok"}
    failed = {name for verdict, name, _ in rows if verdict == "FAILED"}
    assert failed == {"driver", "devices", "kernel", "all-reduce"}, user.describe(result)  # no GPU
    assert "ctk's own" in passed["runtime"] and "singularity" in result.stdout
    assert "tc builds the images" in result.stdout
    assert passed["request"].startswith("2 nodes, each with 1 × a100")
    for name in ("job", "srun step", "staged file", "rendezvous", "outputs", "kept file"):
        assert "n009, n010" in passed[name]
    assert "the right sum" in result.stdout and "bus bandwidth" in passed["bandwidth"]
    assert SECRET not in result.stdout
    assert {path.name for path in user.path(".").iterdir()} == {"ctk.toml", "ctk.lock"}
