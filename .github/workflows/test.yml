name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # a test installs the released commit
      - name: Allow user namespaces and make room
        run: .github/actions/build/prepare-runner.sh
      - run: ci/test

  # On a Mac, ctk only talks to a cluster. The test cluster itself needs Linux.
  macos:
    runs-on: macos-15
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install ctk
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --editable '.[dev]'
          echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
      - run: pytest tests/unit -m 'not linux' --timeout 300 --numprocesses auto
