# ctk holds the tools whose internals it leans on to tested ranges. This says when a newer release
# can be let in, or what it breaks.
name: Newest tools

on:
  schedule:
    - cron: "23 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 300
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          fetch-depth: 0 # a test installs the released commit
      - name: Allow user namespaces and make room
        run: .github/actions/build/prepare-runner.sh
      - run: ci/lift-bounds
      - run: ci/test --full
