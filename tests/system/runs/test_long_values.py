"""ctk's limits on arguments and variables lie within those of Linux and Apptainer."""

import json

import pytest
from support.jobs import finish, write_script

from ctk.jobs import passing


@pytest.mark.full
def test_the_most_that_ctk_takes_reaches_the_job(user):
    longest = passing.MAX_STRING_BYTES
    values = dict.fromkeys("ABCD", "v" * (longest - 2)) | {"E": "<" * 18_900}
    user.write("big.env", "".join(f"{name}={value}\n" for name, value in values.items()))
    write_script(
        user,
        """
        import os, sys
        print("lengths", [len(os.environ[name]) for name in "ABCDES"] + [len(sys.argv[1])])
        """,
    )
    words = ("--env-file", "big.env", "--secret", "S", "job.py", "a" * longest)
    secret = {"S": "s" * (longest - 2)}

    lengths = [*map(len, values.values()), longest - 2, longest]
    assert f"lengths {json.dumps(lengths)}" in finish(user, *words, env=secret)["log"]
    refusal = user.ctk("run", *words, "a" * 1000, env=secret, check=False)
    assert "Apptainer has room for" in refusal.stderr
