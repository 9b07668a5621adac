"""The checks of the doctor's job that are about the GPUs and the network between them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ctk.common import messages
from ctk.maintenance.doctor import nccl_log
from ctk.maintenance.doctor.check import Check, Checks, optional
from ctk.maintenance.doctor.evidence import Evidence, Stage
from ctk.maintenance.doctor.image import NO_FRAMEWORK_REMEDY
from ctk.maintenance.doctor.nccl_log import NcclLog
from ctk.maintenance.doctor.stages import NOT_REACHED, by_node, nodes, unless_done

_GPU_REMEDY = 'Leave cuda = "auto" in ctk.toml and build again; then tell the help desk.'
_NETWORK_REMEDY = (
    "Ask the help desk which interface joins the nodes, and whether a firewall is between them.\n"
    "Name it as NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME in `env` of ctk.toml's [run]."
)
_ONE_NODE_REMEDY = (
    'Try NCCL_P2P_DISABLE = "1" in `env` of ctk.toml\'s [run], and tell the help desk the result.'
)
# Where Apptainer's --nv, and WSL 2, put the node's own driver.
_DRIVER_FOLDERS = ("/.singularity.d/libs/", "/usr/lib/wsl/")
_LAUNCHERS_DID_NOT_MEET = re.compile(r"static_tcp_rendezvous|Rendezvous\w+Error|Dist\w+Error")


def check(found: Evidence, there: Checks) -> Iterator[Check]:
    loaded = found.stages("framework")
    if loaded and all(stage.state == "done" and not stage.name for stage in loaded):
        detail = "the image has no PyTorch, JAX or TensorFlow to ask"
        yield there.failed("devices", detail, NO_FRAMEWORK_REMEDY)
        return
    log = nccl_log.read(
        "\n".join(found.output(f"nccl.{rank}.log") or "" for rank in range(found.resources.ranks))
    )
    yield _devices(found, there)
    kernel = _kernel(found, there)
    yield from _libcuda(found, there, gpus_work=kernel.ok)
    yield kernel
    if found.resources.ranks > 1:
        yield _rendezvous(found, there)
    yield _all_reduce(found, there, log)
    met = _first_done(found, "rendezvous")
    if met and met.ranks == 1:
        for name in ("bandwidth", "transport"):
            yield optional(there.unknown(name, "a single rank sends nothing"))
    else:
        yield _bandwidth(found, there)
        yield _transport(found, there, log)


def _devices(found: Evidence, there: Checks) -> Check:
    name, ranks, stages = "devices", found.resources.ranks, found.stages("devices")
    loaded = _first_done(found, "framework")
    problem = unless_done(there, name, found.stages("framework"), 1, _GPU_REMEDY)
    if problem or not loaded:
        return problem or there.unknown(name, NOT_REACHED)
    if problem := unless_done(there, name, stages, ranks, _GPU_REMEDY):
        return problem
    seen: dict[str, list[str]] = {}
    for stage in stages:
        seen.setdefault(stage.node, []).extend(stage.gpus)
    detail = by_node(
        stages,
        lambda s: f"{loaded.name} {loaded.version} sees {', '.join(seen[s.node]) or 'no GPU'}",
    )
    has_all = all(len(gpus) >= found.resources.gpus_per_node for gpus in seen.values())
    return there.judged(name, has_all, detail, _GPU_REMEDY)


def _libcuda(found: Evidence, there: Checks, *, gpus_work: bool) -> Iterator[Check]:
    paths = sorted({path for stage in found.stages("libcuda") for path in stage.paths})
    # NVIDIA's own container tool puts the driver among the image's libraries, under its version.
    versions = tuple(f".so.{driver}" for gpus in found.gpus.values() for driver, _ in gpus)
    for path in paths:
        is_nodes = path.startswith(_DRIVER_FOLDERS) or path.endswith(versions)
        remedy = "This is not the node's driver. Take its folder off the image's LD_LIBRARY_PATH."
        judged = there.judged("libcuda", is_nodes, path, remedy)
        yield optional(judged) if gpus_work and not is_nodes else judged


def _kernel(found: Evidence, there: Checks) -> Check:
    name, stages = "kernel", found.stages("kernel")
    if problem := unless_done(there, name, stages, found.resources.ranks, _GPU_REMEDY):
        return problem
    if wrong := [stage for stage in stages if not stage.is_right]:
        return there.failed(name, f"a WRONG result on {nodes(wrong)}", "Tell the help desk.")
    detail = by_node(stages, lambda stage: f"ran on the {'GPU' if stage.on_gpu else 'CPU'}")
    return there.judged(name, _is_on_gpus(found), detail, _GPU_REMEDY)


def _rendezvous(found: Evidence, there: Checks) -> Check:
    name, stages, remedy = "rendezvous", found.stages("rendezvous"), _remedy(found)
    if not found.stages("framework") and _LAUNCHERS_DID_NOT_MEET.search(found.log):
        return there.failed(name, "torchrun's launchers did not find each other", _NETWORK_REMEDY)
    if problem := unless_done(there, name, stages, found.resources.ranks, remedy):
        return problem
    return there.passed(name, f"{len(stages)} ranks met, on {nodes(stages)}")


def _all_reduce(found: Evidence, there: Checks, log: NcclLog) -> Check:
    name, stages, met = "all-reduce", found.stages("all-reduce"), _first_done(found, "rendezvous")
    problem = unless_done(there, name, stages, found.resources.ranks, _remedy(found))
    if problem and stages:
        problem.detail += "".join(f"\nNCCL WARN {warning}" for warning in log.warnings)
    if problem or not met:
        return problem or there.unknown(name, NOT_REACHED)
    detail = f"{met.backend}, {met.ranks} rank(s)"
    if wrong := [stage for stage in stages if not stage.is_right]:
        remedy = "Do not train on these nodes. Send this report to the help desk."
        return there.failed(name, f"{detail}: a WRONG sum on {nodes(wrong)}", remedy)
    if not _is_on_gpus(found):
        return there.failed(name, f"{detail}: the right sum, but on CPUs", _GPU_REMEDY)
    return there.passed(name, f"{detail}: the right sum")


def _bandwidth(found: Evidence, there: Checks) -> Check:
    name, stages, met = "bandwidth", found.stages("bandwidth"), _first_done(found, "rendezvous")
    problem = unless_done(there, name, stages, found.resources.ranks, _remedy(found))
    if problem or not met:
        return problem or there.unknown(name, NOT_REACHED)
    size, seconds = stages[0].bytes, max(stage.seconds for stage in stages)
    # The bus bandwidth of NVIDIA's nccl-tests: what each link carries, for any number of ranks.
    rate = size / seconds * 2 * (met.ranks - 1) / met.ranks
    between = "GPUs" if _is_on_gpus(found) else "CPUs"
    detail = f"{messages.size(rate)}/s bus bandwidth between {between}, for {messages.size(size)}"
    return there.passed(name, detail)


def _transport(found: Evidence, there: Checks, log: NcclLog) -> Check:
    name, met = "transport", _first_done(found, "rendezvous")
    if not log.transports:
        if met and met.backend == "gloo":
            detail = "gloo's TCP sockets; NCCL did not run"
        else:
            detail = "NCCL's log names no connection" if met else NOT_REACHED
        # JAX and TensorFlow may have added the numbers without NCCL.
        unknown = there.unknown(name, detail)
        return unknown if met and met.backend == "nccl" else optional(unknown)
    detail = ", ".join(log.transports) + (f" on {', '.join(log.devices)}" if log.devices else "")
    detail += f" (NCCL {log.version})" if log.version else ""
    wired = [stage for stage in found.stages("node") if stage.infiniband]
    if not log.uses_sockets or len(wired) < 2:
        return there.passed(name, detail)
    unused = by_node(wired, lambda stage: f"InfiniBand is not used: {', '.join(stage.infiniband)}")
    if log.lacks_verbs:
        remedy = 'The image lacks its libraries: add apt = ["libibverbs1", "ibverbs-providers"].'
    else:
        remedy = "Unset NCCL_IB_DISABLE and NCCL_NET, or ask the help desk about /dev/infiniband."
    return there.warning(
        name, f"{detail}\n{unused}", f"Training on several nodes is slow. {remedy}"
    )


def _first_done(found: Evidence, name: str) -> Stage | None:
    return next((stage for stage in found.stages(name) if stage.state == "done"), None)


def _is_on_gpus(found: Evidence) -> bool:
    stages = found.stages("kernel")
    return bool(stages) and all(stage.on_gpu for stage in stages)


def _remedy(found: Evidence) -> str:
    return _NETWORK_REMEDY if found.resources.nodes > 1 else _ONE_NODE_REMEDY
