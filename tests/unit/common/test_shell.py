import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctk.common import shell

TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"\\$`\n !")
)


@pytest.mark.linux
@given(st.lists(TEXT, min_size=1))
def test_bash_reads_back_every_word(words):
    line = f"printf '%s\\0' {shell.join(words)}"

    printed = subprocess.run(["bash"], input=os.fsencode(line), capture_output=True, check=True)

    assert os.fsdecode(printed.stdout).split("\0")[:-1] == words
    assert len(line.splitlines()) == 1
