# ukbench's own tests. docs/development.md says what each target of the Makefile runs.
name: tests

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    if: ${{ github.event_name == 'pull_request' || github.event_name == 'push' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make test

  test-full:
    if: ${{ github.event_name == 'schedule' || github.event_name == 'workflow_dispatch' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - name: Install qemu-user and actionlint
        run: |
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends qemu-user
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/actionlint" \
            --override-channels --channel conda-forge actionlint
          echo "$RUNNER_TEMP/actionlint/bin" >> "$GITHUB_PATH"
      - run: make test-full
