import pytest

from ctk.common import messages


@pytest.fixture(autouse=True)
def nothing_was_said():
    """Several of these tests listen for the same sentence, which ctk says only once."""
    messages.say_once.cache_clear()
