# The two OCI registries that pytest-docker runs for the tests: one open, one that wants a login.
# `ci/cluster start docker` makes the image and the secrets; tests/support/docker.py picks ports.

x-registry: &registry
  image: ctk-test-registry
  pull_policy: never
  network_mode: host
  stop_grace_period: 0s
  volumes:
    - ${REGISTRY_SECRETS}:/secrets:ro

services:
  open:
    <<: *registry
    environment:
      REGISTRY_HTTP_ADDR: 127.0.0.1:${OPEN_PORT}

  private:
    <<: *registry
    environment:
      REGISTRY_HTTP_ADDR: 127.0.0.1:${PRIVATE_PORT}
      REGISTRY_AUTH_HTPASSWD_REALM: tests
      REGISTRY_AUTH_HTPASSWD_PATH: /secrets/htpasswd
