"""Gives an image the CA certificates that HTTPS needs. Slim bases have none."""

NETWORK_PACKAGES = ["ca-certificates", "netbase"]
CERTIFICATE_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
CERTIFICATES_TEST = " || ".join(
    [*(f"test -s {bundle}" for bundle in CERTIFICATE_BUNDLES), "test ! -e /usr/bin/apt-get"]
)
