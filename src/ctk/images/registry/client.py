"""The few calls of the OCI distribution API that moving one SIF takes.

`apptainer push` is Linux-only and cannot look a tag up. oras-py can stream an upload, but ctk also
has to choose a token's scope, keep the login from the storage host that an upload is sent to, show
progress, and read Docker images.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests

from ctk.common import messages, web
from ctk.common.errors import CtkError, Unreachable
from ctk.common.files import BLOCK_BYTES
from ctk.images import digests
from ctk.images.registry import credentials
from ctk.images.registry.reference import DOCKER_HUB, Reference, is_plain_http

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_MANIFEST_TYPES = (
    OCI_MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE = 15, 300
_PARTIAL_CONTENT = 206
_MOST_BREAKS_WITHOUT_PROGRESS = 4


class NotFound(CtkError):
    """The registry has no such image."""


@dataclass(frozen=True)
class Manifest:
    raw: bytes

    @property
    def digest(self) -> str:
        return digests.of_pieces([self.raw])

    @property
    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.raw))


@contextmanager
def connect(reference: Reference, *, to_push: bool = False) -> Iterator[Repository]:
    """Yield a connection to the reference's repository.

    Network faults leave it as `Unreachable`.
    """
    try:
        with web.session() as session:
            yield Repository(reference, session, to_push=to_push)
    except requests.exceptions.SSLError:
        raise CtkError(
            f"could not make a trusted HTTPS connection to {reference.host}.",
            "Name its certificate authority in REQUESTS_CA_BUNDLE, or set "
            "CTK_REGISTRY_PLAIN_HTTP=1 if it serves plain HTTP.",
        ) from None
    except requests.RequestException as error:  # its text may hold a signed URL
        raise Unreachable(
            f"the connection to {reference.host} failed ({type(error).__name__}).",
            "Check the address and your network, then run the command again.",
        ) from None


class Repository:
    def __init__(self, reference: Reference, session: requests.Session, *, to_push: bool) -> None:
        host = "registry-1.docker.io" if reference.host == DOCKER_HUB else reference.host
        self._reference = reference
        self._session = session
        # One token for the whole push, as Docker asks: a new repository may refuse bare `pull`.
        self._scope = f"repository:{reference.repository}:{'pull,push' if to_push else 'pull'}"
        self._authorization = ""
        scheme = "http" if is_plain_http() and not self._serves_https(host) else "https"
        self._url = f"{scheme}://{host}/v2/{reference.repository}/"

    def manifest(self, version: str) -> Manifest:
        """Return the manifest under a tag or a digest."""
        accept = {"Accept": ", ".join(_MANIFEST_TYPES)}
        manifest = Manifest(self._call("GET", f"manifests/{version}", headers=accept).content)
        if not manifest.raw.lstrip().startswith(b"{"):
            raise CtkError(f"{self._reference.host} does not answer like a container registry.")
        if version.startswith("sha256:") and manifest.digest != version:
            raise CtkError(f"{self._reference.host} sent another manifest than {version}.")
        return manifest

    def put_manifest(self, tag: str, manifest: Manifest) -> None:
        headers = {"Content-Type": OCI_MANIFEST}
        self._call("PUT", f"manifests/{tag}", headers=headers, data=manifest.raw)

    def has_blob(self, digest: str) -> bool:
        try:
            self._call("HEAD", f"blobs/{digest}")
        except NotFound:
            return False
        return True

    def blob(self, digest: str) -> Iterator[bytes]:
        """Yield the blob, piece by piece, resumed where a connection breaks.

        The caller checks it.
        """
        received, breaks = 0, 0
        while True:
            headers = {"Range": f"bytes={received}-"} if received else {}
            with self._call("GET", f"blobs/{digest}", headers=headers, stream=True) as response:
                # A server that ignores Range starts from the beginning.
                position = received if response.status_code == _PARTIAL_CONTENT else 0
                try:
                    for piece in response.iter_content(BLOCK_BYTES):
                        position += len(piece)
                        if position > received:
                            yield piece[received - position :]
                            received, breaks = position, 0
                    return
                except requests.RequestException:
                    if (breaks := breaks + 1) > _MOST_BREAKS_WITHOUT_PROGRESS:
                        raise
            messages.detail(f"The download broke off after {messages.size(received)}. Resuming.")

    def put_blob(self, digest: str, content: bytes | Callable[[], Iterable[bytes]]) -> None:
        """Upload in one stream, as `docker push` does. The registry checks the digest."""
        headers = {"Content-Type": "application/octet-stream"}
        started = self._call("POST", "blobs/uploads/")
        sent = self._call("PATCH", started.headers["Location"], headers=headers, data=content)
        self._call("PUT", sent.headers["Location"], headers=headers, params={"digest": digest})

    def _serves_https(self, host: str) -> bool:
        """Try HTTPS, so that allowing plain HTTP for one registry exposes no login for another."""
        try:
            self._request("GET", f"https://{host}/v2/")
        except requests.ConnectionError as error:
            return "CERTIFICATE_VERIFY_FAILED" in str(error)
        return True

    def _call(self, method: str, path: str, data: Any = None, **options: Any) -> requests.Response:
        def send() -> requests.Response:
            body = data() if callable(data) else data  # a stream cannot be sent twice
            return self._request(method, url, auth=self._authorize, data=body, **options)

        url = urljoin(self._url, path)
        response = send()
        if response.status_code == 401:
            response.close()
            self._authorization = self._authorization_for(
                response.headers.get("WWW-Authenticate", "")
            )
            response = send()
        return self._checked(response)

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        timeout = (_SECONDS_TO_CONNECT, _SECONDS_OF_SILENCE)
        return self._session.request(method, url, timeout=timeout, **options)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        # An upload may be directed to a storage host, which must not see the login.
        if self._authorization and urlsplit(request.url or "")[:2] == urlsplit(self._url)[:2]:
            request.headers["Authorization"] = self._authorization
        return request

    def _authorization_for(self, challenge: str) -> str:
        """Return the Authorization header that meets a Basic or a Bearer challenge."""
        kind, _, rest = challenge.partition(" ")
        login = credentials.find(self._reference.host)
        pair = (login.username.encode(), login.secret.encode()) if login else None
        if kind.lower() != "bearer":
            return "Basic " + base64.b64encode(b":".join(pair)).decode() if pair else ""
        asked = dict(re.findall(r'(\w+)="([^"]*)"', rest))
        realm = asked.get("realm") or ""
        if self._url.startswith("https://") and not realm.startswith("https://"):
            raise CtkError(f"{self._reference.host} asks for a login without HTTPS.")
        wanted = {"service": asked.get("service"), "scope": self._scope}
        if login and not login.username:
            grant = {"grant_type": "refresh_token", "refresh_token": login.secret}
            reply = self._request("POST", realm, data={**wanted, **grant, "client_id": "ctk"})
        else:
            reply = self._request("GET", realm, params=wanted, auth=pair)
        tokens = self._checked(reply).json()
        return f"Bearer {tokens.get('token') or tokens.get('access_token')}"

    def _checked(self, response: requests.Response) -> requests.Response:
        host, status = self._reference.host, response.status_code
        if response.ok:
            return response
        with response:
            reason = _reason(response)
        if status == 404:
            raise NotFound(f"{self._reference} does not exist.", "Check its name and tag.")
        if status in (401, 403):
            raise CtkError(
                f"{host} refused access to {self._reference.repository}: {reason}.",
                f"Check the name, and log in with `docker login {host}` or "
                f"`apptainer registry login --username NAME oras://{host}`.",
            )
        failure = Unreachable if status == 429 or status >= 500 else CtkError
        raise failure(f"{host} answered with HTTP {status}: {reason}.")


def _reason(response: requests.Response) -> str:
    try:
        return str(response.json()["errors"][0]["message"])[:200].rstrip(".")
    except (ValueError, LookupError, TypeError):
        return response.reason
