# Apart from CI, so that editing a title does not run the tests again.
name: Title

on:
  pull_request:
    types: [opened, edited, reopened, synchronize]

permissions:
  contents: read

jobs:
  title:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
          cache: pip
          cache-dependency-path: conf/constraints.txt
      - run: scripts/release check-title -- "$TITLE"
        env:
          TITLE: ${{ github.event.pull_request.title }}
