"""Lets the cluster put a new image together while this machine still writes and checks it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ctk.clusters import shipping
from ctk.clusters.cluster import Cluster
from ctk.common import draft, messages
from ctk.common.errors import CtkError


@contextmanager
def head_start(cluster: Cluster) -> Iterator[None]:
    """Send the changes of an image that the block builds. If the block fails, the cluster drops it.

    This is only a short cut. After any trouble the image is shipped as usual, which reports it.
    """
    if cluster.is_local:
        yield
        return
    shipment = _Shipment(cluster)
    try:
        with draft.listening(shipment.start):
            yield
    except BaseException:
        shipment.abandon()
        raise
    shipment.finish()


class _Shipment:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._thread: threading.Thread | None = None
        self._is_decided, self._is_wanted = threading.Event(), False

    def start(self, image: draft.Draft) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._send, args=[image], daemon=True)
            self._thread.start()

    def abandon(self) -> None:
        self._is_decided.set()

    def finish(self) -> None:
        self._is_wanted = True
        self._is_decided.set()
        if self._thread and self._thread.is_alive():
            with messages.step(f"Sending the changes to {self._cluster.name}"):
                self._thread.join()

    def _send(self, image: draft.Draft) -> None:
        try:
            shipping.ship_if_little(self._cluster, image, is_wanted=self._wait_for_decision)
        except (CtkError, OSError) as error:
            messages.detail(f"The changes were not sent ahead: {error}")

    def _wait_for_decision(self) -> bool:
        self._is_decided.wait()
        return self._is_wanted
