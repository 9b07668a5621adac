"""Join two new network devices by a link with latency: slow_link.py ROUND_TRIP_MS DEVICE DEVICE"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

# From linux/if_tun.h.
TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000
LARGEST_PACKET = 65535


def create_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def carry_packets(near: int, far: int, delay_s: float) -> None:
    other_end = {near: far, far: near}
    in_flight: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait_s = max(0, in_flight[0][0] - time.monotonic()) if in_flight else None
        for source in select.select([near, far], [], [], wait_s)[0]:
            packet = os.read(source, LARGEST_PACKET)
            in_flight.append((time.monotonic() + delay_s, other_end[source], packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, target, packet = in_flight.popleft()
            with suppress(OSError):  # a test has cut the link
                os.write(target, packet)


if __name__ == "__main__":
    round_trip_ms, near_name, far_name = sys.argv[1:]
    carry_packets(create_device(near_name), create_device(far_name), int(round_trip_ms) / 2000)
