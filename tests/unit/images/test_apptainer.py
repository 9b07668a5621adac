import csv
from pathlib import Path

from ctk.common import paths
from ctk.images import apptainer, trial
from ctk.images.apptainer import Apptainer, Mount


def test_asking_about_a_missing_apptainer_changes_nothing(folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder.root))
    expected = apptainer.expected()
    assert trial.known() is None
    assert not paths.cache_dir().exists()

    expected.executable.parent.mkdir(parents=True)
    expected.executable.touch()
    assert apptainer.ensure() == expected
    assert trial.known() is None


def test_a_mount_takes_any_path_and_is_read_only_unless_asked():
    odd = Path('/a, "b":c')
    mounts = [Mount(odd, "/in"), Mount(odd, "/out", writable=True)]
    command = Apptainer(Path("apptainer")).build_command(Path("tree"), "a.def", mounts=mounts)
    values = [command[index + 1] for index, word in enumerate(command) if word == "--mount"]
    assert list(csv.reader(values)) == [
        ["type=bind", f"src={odd}", "dst=/in", "ro"],
        ["type=bind", f"src={odd}", "dst=/out"],
    ]
