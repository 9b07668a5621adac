"""Reads from NCCL's INFO log how its ranks were connected. The lines are those of 2.4 to 2.30."""

from __future__ import annotations

import re
from dataclasses import dataclass

# Such as "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA". Older versions say "Ring 00".
_CONNECTION = re.compile(r"NCCL INFO (?:Channel|Ring|CollNet|Coll) \d.* via (.+)")
# The network's name, which may have a space in it, and then the number of a device.
_NETWORK = re.compile(r"((?:NET|COLLNET)/.+?)/\d")
_DEVICES = re.compile(r"NCCL INFO NET/(\w+) : Using (\[\d.*?)(?: \[RO\])? ?(?:; OOB.*)?$", re.M)
_NO_VERBS = re.compile(r"Failed to open libibverbs|not open libibverbs\.so\.1\b")
_WARNINGS_SHOWN = 3


@dataclass(frozen=True)
class NcclLog:
    version: str | None
    transports: list[str]
    devices: list[str]  # those of the networks that were used
    lacks_verbs: bool
    warnings: list[str]

    @property
    def uses_sockets(self) -> bool:
        return "NET/Socket" in self.transports


def read(text: str) -> NcclLog:
    transports = sorted({_transport(way) for way in _CONNECTION.findall(text)})
    devices = {
        device
        for network, listed in _DEVICES.findall(text)
        if any(transport.startswith(f"NET/{network}") for transport in transports)
        for device in re.findall(r"\[\d+\]([^\s:]+)", listed)
    }
    version = re.search(r"NCCL version (\d\S*)", text)
    warnings = list(dict.fromkeys(re.findall(r"NCCL WARN (.+)", text)))
    return NcclLog(
        version=version[1] if version else None,
        transports=transports,
        devices=sorted(devices),
        lacks_verbs=bool(_NO_VERBS.search(text)),
        warnings=warnings[:_WARNINGS_SHOWN],
    )


def _transport(way: str) -> str:
    if network := _NETWORK.match(way):
        return network[1] + (" with GPUDirect RDMA" if "/GDRDMA" in way else "")
    if way.startswith(("SHM", "direct shared memory")):
        return "SHM"
    return way.partition("/")[0].strip()
