"""Following a build's job is easy on Slurm. The clock and the queue are stand-ins."""

import itertools
import subprocess

import pytest
from support import CHECKOUT

CONTROL = CHECKOUT / "src/ctk/builds/scripts/control_build.sh"
BUILD_SECONDS = 600
STAND_INS = f"""
unset SECONDS  # which makes it an ordinary variable
SECONDS=0
sleep() {{
    SECONDS=$((SECONDS + $1))
    if ((SECONDS >= {BUILD_SECONDS})) && [[ ! -e ended ]]; then touch ended; fi
}}
jobs_in() {{
    echo "$SECONDS" >>queries
    [[ -e ended ]] || echo RUNNING
}}
"""


@pytest.mark.linux
def test_slurm_is_soon_asked_once_a_minute_and_the_end_is_seen_at_once(tmp_path):
    script = STAND_INS + CONTROL.read_text()

    subprocess.run(["bash", "-c", script, "control", "follow", "."], cwd=tmp_path, check=True)

    *early, last = map(int, (tmp_path / "queries").read_text().split())
    pauses = [later - earlier for earlier, later in itertools.pairwise(early)]
    assert len(pauses) > 8 and min(pauses) >= 5 and min(pauses[4:]) >= 60
    assert last == BUILD_SECONDS
