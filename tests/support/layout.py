"""The names and places of ci/testbed/settings.sh."""

import os
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
TEST_DIR = Path(os.environ.get("CTK_TEST_DIR", "/var/lib/ctk-test"))
VENV = TEST_DIR / "venv"
SOFTWARE = TEST_DIR / "software"
CACHE = TEST_DIR / "cache"
STATE = TEST_DIR / "state"
SHARED = STATE / "shared"
LAPTOP_DIR = TEST_DIR / "laptop"

NODES = ("n009", "n010")
LAPTOP_USER = "student"
LAPTOP_UID = 61000
CLUSTER_USER = "researcher"

LINK = "ctk-test0"
LAPTOP_ADDRESS = "10.213.1.1"
LOGIN_ADDRESS = "10.213.1.2"
