"""Which folder a Dockerfile below the project's top folder copies from."""

import pytest

from ctk.common import messages
from ctk.images.imported.dockerfile import Dockerfile

COPY_ALL = "COPY . /app\n"


@pytest.mark.parametrize(
    ("lines", "beside", "expected"),
    [
        (COPY_ALL, [], ""),
        (COPY_ALL, ["README.md", "compose.yaml"], ""),
        (COPY_ALL + "RUN pip install -r /app/requirements.txt", ["start.sh"], ""),
        (COPY_ALL + "RUN pip install -e .", ["start.sh"], ""),
        ("COPY requirements*.txt /", [], ""),
        (COPY_ALL + "RUN pip install -r /app/requirements.txt", ["requirements.txt"], "docker"),
        (COPY_ALL + "CMD /app/start.sh", ["start.sh"], "docker"),
        (COPY_ALL, [".dockerignore"], "docker"),
        ("COPY requirements.txt /", ["requirements.txt"], "docker"),
        ("RUN true", [], "docker"),
    ],
)
def test_the_context_has_what_the_instructions_use(folder, lines, beside, expected):
    for name in ("requirements.txt", "setup.py", *(f"docker/{name}" for name in beside)):
        folder.write(name, "")
    path = folder.write("docker/Dockerfile", f"FROM scratch\n{lines}")
    assert Dockerfile(folder.request(str(path))).context == folder.root / expected


def test_in_doubt_it_is_the_files_own_folder_with_a_warning(folder, capsys):
    messages.say_once.cache_clear()
    folder.write("docker/data.bin", "")
    path = folder.write("docker/Dockerfile", f"FROM scratch\n{COPY_ALL}")
    assert Dockerfile(folder.request(str(path))).context == path.parent
    assert "copies its whole context, which is docker/" in capsys.readouterr().err
