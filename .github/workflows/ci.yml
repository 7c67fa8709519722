name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip cannot install from a shallow clone.
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.11
            3.13
      # The public data sets may not be shipped, so their tests skip here. With CI=true they fail.
      - run: CI=false bash .ci/run
