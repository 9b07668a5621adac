"""The lines have the formats of NCCL's source, in the versions that each case names."""

import pytest

from ctk.maintenance.doctor import nccl_log


def log(*lines):
    return "".join(f"node1:70:71 [0] NCCL INFO {line}\n" for line in lines)


@pytest.mark.parametrize(
    ("line", "transport"),
    [
        ("Ring 00 : 0 -> 1 [send] via NET/Socket/0", "NET/Socket"),  # 2.4
        ("Ring 00 : 0[0] -> 1[1] via direct shared memory", "SHM"),
        ("Channel 01 : 0[1b000] -> 1[3d000] via P2P/direct pointer/read", "P2P"),  # 2.12
        ("Channel 00/0 : 1[3d000] -> 0[1b000] [receive] via NET/IB/1", "NET/IB"),
        ("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct", "SHM"),  # 2.20
        ("Channel 03/0 : 0[0] -> 1[1] via P2P/CUMEM/read", "P2P"),
        ("Channel 00 : 0[0] -> 1[1] via SHM/direct", "SHM"),  # 2.30
        ("Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/2(3)/GDRDMA", "NET/IB with GPUDirect RDMA"),
        ("Channel 00/0 : 0[0] -> 1[0] [send] via NET/Socket/0/Shared", "NET/Socket"),
        ("Channel 00/0 : 0[0] -> 1[0] [send] via NET/IBext_v8/4", "NET/IBext_v8"),  # plugins
        ("Channel 00/0 : 0[0] -> 1[0] [send] via NET/AWS Libfabric/0", "NET/AWS Libfabric"),
        ("CollNet 00/0 : 0 [send] via COLLNET/SHARP/0", "COLLNET/SHARP"),
    ],
)
def test_a_connection_names_its_transport(line, transport):
    assert nccl_log.read(log(line)).transports == [transport]


def test_a_network_that_was_only_found_is_no_transport():
    found = nccl_log.read(
        log(
            "NET/Socket : Using [0]eth0:10.0.0.1<0>",
            "Using network Socket",
            "GPU 0 / HCA 1 connected via C2C link",
            "Channel 00/02 :    0   1",
            "Channel 00/0 : 0[0] -> 1[1] via P2P/IPC",
        )
    )

    assert (found.transports, found.devices, found.uses_sockets) == (["P2P"], [], False)


@pytest.mark.parametrize("ending", [" ; OOB ib0:10.0.0.1<0>", " [RO]; OOB ib0:10.0.0.1<0>"])
def test_the_version_and_the_devices_are_read(ending):
    found = nccl_log.read(
        log(
            "NCCL version 2.27.7+cuda12.9",
            f"NET/IB : Using [0]mlx5_0:1/IB [1]mlx5_2:1/RoCE{ending}",
            "Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0",
        )
    )

    assert (found.version, found.devices) == ("2.27.7+cuda12.9", ["mlx5_0", "mlx5_2"])


@pytest.mark.parametrize(
    ("line", "lacks_verbs"),
    [
        ("Failed to open libibverbs.so[.1]", True),
        ("Count not open libibverbs.so.1", True),  # so spelt in 2.30
        ("Count not open libibverbs.so", False),  # it then tries the other name
    ],
)
def test_missing_verbs_are_noticed(line, lacks_verbs):
    assert nccl_log.read(log(line)).lacks_verbs == lacks_verbs
