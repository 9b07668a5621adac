import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from ctk.common import crc


def cksum(content):
    printed = subprocess.run(["cksum"], input=content, capture_output=True, check=True).stdout
    return int(printed.split()[0])


@settings(max_examples=25)
@given(st.lists(st.binary(max_size=300), max_size=3), st.integers(0, 100_000))
def test_the_crc_of_parts_is_what_cksum_prints_for_the_whole(contents, zeros):
    parts = [crc.part(cksum(content), len(content)) for content in contents]

    whole = crc.of_parts([*parts, crc.Part(0, zeros)])

    assert whole == cksum(b"".join(contents) + bytes(zeros))
