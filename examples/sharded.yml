# A workflow that gates a pull request on four runners, and joins their results in one summary.
# Copy it to .github/workflows/, and replace OWNER with the account that holds ukbench.
name: ukbench

on: pull_request

permissions:
  contents: read

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v6
      - uses: OWNER/ukbench@main
        with:
          shard: ${{ matrix.shard }}/4

  summary:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/download-artifact@v8
        with:
          pattern: ukbench-results-*
          path: shards
      - name: Join the shards
        run: |
          pipx install git+https://github.com/OWNER/ukbench
          trap 'cat merged/report.md >> "$GITHUB_STEP_SUMMARY"' EXIT
          ukbench merge shards/* -o merged --reports
