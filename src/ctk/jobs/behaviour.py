"""What a command does that matters for its launch, as far as its text and its scripts tell."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctk.common import messages
from ctk.jobs import calls, own_launchers
from ctk.jobs.calls import Call
from ctk.jobs.hydra import apps
from ctk.jobs.options import OPTIONS, Group, RunOptions, flag_of
from ctk.jobs.own_launchers import OwnLauncher
from ctk.jobs.signs import LocalRankOption, Source

# After the script, these were most likely meant for ctk. Scripts often have a --data or a --name.
_NOT_FOR_SCRIPTS = [name for name, option in OPTIONS.items() if option.group is Group.RESOURCES]
_NOT_FOR_SCRIPTS += ["cluster", "requeue", "follow", "dry_run"]
_NODE_RANK = re.compile(r"\$\{?(NODE_RANK|RANK|SLURM_NODEID|SLURM_PROCID)\b")


@dataclass(frozen=True)
class Behaviour:
    calls: list[Call]
    source: Source
    signs: list[str]
    own_launchers: list[OwnLauncher]
    local_rank_options: list[LocalRankOption]
    hydra: apps.App | None  # if the command's arguments go to Hydra

    @classmethod
    def of(cls, words: Sequence[str], script: Path | None, root: Path, cwd: Path) -> Behaviour:
        """`script` is the Python file that the command starts, if that is known already."""
        folders = list(dict.fromkeys([cwd, root, root / "src"]))
        found = calls.in_command(words, folders)
        files = [(call, script or call.python_file(folders)) for call in found]
        scripts = {
            Path(call.script or file).name: file
            for call, file in files
            if file and root in file.parents
        }
        source = Source.read(list(dict.fromkeys(scripts.values())), root)
        options = [
            o for name, file in scripts.items() if (o := source.local_rank_option(file, name))
        ]
        signs = [*source.signs(), *_signs_of_calls(found)]
        if any(option.is_required for option in options):
            signs.append("needs_rank")
        receiver = apps.receiver(found, words)
        hydra = apps.find(found, next((f for call, f in files if call is receiver), None), source)
        return cls(found, source, sorted(set(signs)), own_launchers.among(found), options, hydra)

    def warn_of_misplaced_options(self, flags: RunOptions) -> None:
        """As in `ctk run train.py --gpus 2`."""
        for call in self.calls:
            if not (call.is_whole_command and call.script and self.source.scripts):
                continue
            given = calls.options_in(call.words[call.script_position :])
            for name in _NOT_FOR_SCRIPTS:
                flag = flag_of(name)
                is_misplaced = flag in given and name not in flags.model_fields_set
                if is_misplaced and not self.source.mentions(flag):
                    messages.warn(
                        f"{flag} comes after {call.script}, so it goes to the script, not to ctk. "
                        "ctk's own options come before the script."
                    )


def _signs_of_calls(found: list[Call]) -> list[str]:
    working = [call for call in found if call.program not in ("echo", "printf")]
    texts = [word.text for call in working for word in (*call.words, *call.variables.values())]
    trapped = [word.text for call in found if call.program == "trap" for word in call.words[2:]]
    signs = {
        "shell_script": not all(call.is_whole_command for call in found),
        "uv": any("uv run" in call.wrappers or call.program == "uv" for call in found),
        "mpirun": any(call.launcher == "mpirun" for call in found),
        "chooses_gpus": any("CUDA_VISIBLE_DEVICES" in call.variables for call in found),
        "node_rank": any(map(_NODE_RANK.search, texts)),
        # Transformers' trainer needs a process group for these, also in a single process.
        "needs_rank": any(re.match(r"--(deepspeed|fsdp)", text) for text in texts),
    }
    signs |= {f"traps_{name.upper().removeprefix('SIG')}": True for name in trapped}
    return [sign for sign, is_there in signs.items() if is_there]
