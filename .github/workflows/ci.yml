name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest]
        python: ["3.11", "3.13"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the upgrade test runs released commits
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: conf/constraints.txt
      - name: Install bubblewrap and actionlint
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
          # Ubuntu denies bubblewrap the user namespace that it needs.
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
          echo "$(go env GOPATH)/bin" >> "$GITHUB_PATH"
      - uses: mamba-org/setup-micromamba@v2
        if: runner.os == 'Linux'
        with:
          init-shell: none
      - name: Install Gitea
        if: runner.os == 'Linux'
        run: |
          micromamba create --yes --quiet --prefix "$RUNNER_TEMP/gitea" --channel conda-forge gitea=1.25
          # Only this program, so that the environment's other programs replace none of the runner's.
          sudo ln -s "$RUNNER_TEMP/gitea/bin/gitea" /usr/local/bin/gitea
          gitea --version
      - run: scripts/forge-test-data
      - run: scripts/mcp-test-clients
      - run: scripts/test

  image:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: podman build --format docker --tag worktrain .
      - run: podman run --rm --network none worktrain demo
