# docs/ci.md explains the two jobs.
name: ukbench

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    env:
      # A pull request is checked out as a merge, whose first parent is its base.
      BASE: ${{ github.event_name == 'push' && github.event.before || 'HEAD^1' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"

      # On this runner and with its own environment, so that both binaries can be timed here.
      - name: Build and run the base commit
        continue-on-error: true
        timeout-minutes: 45
        run: |
          git worktree add --detach "$RUNNER_TEMP/base" "$BASE"
          cd "$RUNNER_TEMP/base"
          python build_tools/ci/run.py --out "$RUNNER_TEMP/base-results"

      - name: Run, compare and report
        run: |
          mkdir -p "$RUNNER_TEMP/history"
          if git rev-parse --quiet --verify origin/ukbench-history; then
            git archive origin/ukbench-history | tar -x -C "$RUNNER_TEMP/history"
          fi
          options=(--out results --history "$RUNNER_TEMP/history")
          if [ -f "$RUNNER_TEMP/base-results/results.json" ]; then
            options+=(--base "$RUNNER_TEMP/base-results")
          else
            echo "::warning::The base commit gave no results, so speed is not compared."
          fi
          python build_tools/ci/run.py "${options[@]}"

      - name: Write the summary
        if: ${{ !cancelled() && hashFiles('results/report.md') != '' }}
        run: cat results/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results

  # Apart from the matrix, so that no job of a pull request can write. A slower run is kept too.
  history:
    needs: matrix
    if: ${{ !cancelled() && github.event_name == 'push' }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: results
          path: results
      - name: Add the run to the history branch
        run: |
          make setup
          if git fetch origin ukbench-history; then
            git worktree add -B ukbench-history history FETCH_HEAD
          else
            git worktree add --orphan -b ukbench-history history
          fi
          .venv/bin/ukbench history add results --history history
          cd history
          git config user.name "github-actions[bot]"
          git config user.email "41898282+github-actions[bot]@users.noreply.github.com"
          git add --all
          git diff --cached --quiet || git commit -m "Add the run of $GITHUB_SHA"
          # Each run is a file of its own, so a race needs only a rebase.
          for _ in 1 2 3 4 5; do
            git push origin ukbench-history && exit 0
            git pull --rebase origin ukbench-history
          done
          exit 1
