"""The launchers in a user's command, and whether their options let them span the job's nodes."""

from __future__ import annotations

from collections.abc import Sequence

from ctk.common import messages, stored
from ctk.common.errors import UsageError
from ctk.jobs import calls
from ctk.jobs.calls import Call

# The options of torchrun, accelerate and deepspeed that say where their nodes are.
NODE_COUNT = ("--nnodes", "--num-machines", "--num-nodes")
NODE_RANK = ("--node-rank", "--machine-rank")
ADDRESS = ("--rdzv-endpoint", "--main-process-ip", "--include", "--master-addr")
_THIS_NODE = ("localhost", "127.")


class OwnLauncher(stored.Record):
    name: str
    options: dict[str, str] = {}  # those about nodes whose values are known before it runs
    is_conditional: bool = False  # whether it is in a branch of a shell script

    def conflict(self, nodes: int) -> str | None:
        """Return the option that keeps it from making one world of this many nodes."""
        for name, value in self.options.items():
            if name in NODE_COUNT:
                fewest, _, most = value.partition(":")
                counts = (fewest, most or fewest)
                is_wrong = all(map(str.isdecimal, counts)) and not (
                    float(counts[0]) <= nodes <= float(counts[1])
                )
            elif name in ADDRESS:
                # torchrun prefers the endpoint that ctk gives it to its --master-addr.
                is_wrong = nodes > 1 and name != "--master-addr" and value.startswith(_THIS_NODE)
            else:
                is_wrong = nodes > 1
            if is_wrong:
                return f"{name}={value}" if value else name
        return None


def among(found: Sequence[Call]) -> list[OwnLauncher]:
    launchers = []
    for call in found:
        if not call.launcher:
            continue
        given = calls.options_in(call.words[: call.script_position])
        options = {
            name: value.text
            for name, value in given.items()
            if name in (*NODE_COUNT, *NODE_RANK, *ADDRESS) and value and value.is_known
        }
        standalone = {"--standalone": ""} if "--standalone" in given else {}
        launchers.append(
            OwnLauncher(
                name=call.launcher,
                options=standalone | options,
                is_conditional=call.statement.is_conditional,
            )
        )
    return launchers


def check(launchers: Sequence[OwnLauncher], nodes: int) -> None:
    """A script may have a branch for one node and another for several, so one that fits will do."""
    conflicts = [launcher.conflict(nodes) for launcher in launchers]
    if not conflicts or not all(conflicts):
        return
    cause = f"the command's {launchers[0].name} has {conflicts[0]}"
    advice = "Leave that out: ctk tells it about the job's nodes."
    if all(launcher.is_conditional for launcher in launchers):
        messages.warn(f"{cause}, which does not suit a job of {nodes} node(s). {advice}")
        return
    if nodes == 1:
        raise UsageError(f"{cause}, and would wait for ever, because the job has one node.", advice)
    raise UsageError(
        f"{cause}, so it cannot make one world of the job's {nodes} nodes.",
        f"{advice} For a separate copy on each node, pass --launcher plain.",
    )
