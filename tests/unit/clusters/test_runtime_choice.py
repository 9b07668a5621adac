"""Which runtime the probe chooses. Programs that only print a version stand in for runtimes."""

import pytest

from ctk.clusters import probe
from ctk.clusters.host import Host
from ctk.clusters.profile import Profile
from ctk.common.errors import CtkError

pytestmark = pytest.mark.linux

SLURM = "sbatch() { :; }; sinfo() { :; }; scontrol() { :; }"


@pytest.fixture
def probed(tmp_path):
    def probed(on_path, as_module=None, **keys):
        for place, version in {"path": on_path, "module": as_module}.items():
            (tmp_path / place).mkdir()
            if version:
                program = (
                    tmp_path / place / ("apptainer" if "apptainer" in version else "singularity")
                )
                program.write_text(f"#!/bin/sh\necho {version}")
                program.chmod(0o755)
        setup = (
            f"{SLURM}; PATH={tmp_path}/path:/usr/bin:/bin; "
            f"module() {{ [[ $2 == apptainer ]] && PATH={tmp_path}/module:$PATH; }}"
        )
        return probe.probe(Host("there", setup=setup), Profile(root=str(tmp_path / "ctk"), **keys))

    return probed


@pytest.mark.parametrize(
    ("version", "is_usable"),
    [
        ("apptainer version 1.0.3", False),
        ("apptainer version 1.1.0-1.el7", True),
        ("2.6.1-dist", False),
        ("singularity version 3.7.1", False),
        ("singularity-ce version 3.9.5", False),
        ("singularity-ce version 3.10.0", True),
        ("SingularityPRO version 4.1-2.el8", True),
        (None, False),
    ],
)
def test_ctks_own_is_chosen_only_for_want_of_a_recent_one(probed, version, is_usable):
    facts = probed(version)
    assert facts.runtime_source == ("" if is_usable else str(facts.own_runtime))


def test_a_recent_module_beats_an_old_program_on_the_path(probed):
    facts = probed("singularity version 3.7.1", "apptainer version 1.3.6")
    assert (facts.runtime, facts.runtime_source) == ("apptainer 1.3.6", "apptainer")


def test_the_profile_can_forbid_it(probed):
    with pytest.raises(CtkError, match=r"only singularity 3\.7\.1.*install_runtime = false"):
        probed("singularity version 3.7.1", install_runtime=False)
