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
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ~/.cache/ukbench
          key: ukbench-${{ github.sha }}
          restore-keys: ukbench-

      - name: Run, compare and report
        run: |
          options=(--out results)
          if git cat-file -e "$BASE^{commit}"; then
            options+=(--base-ref "$BASE")
          else
            echo "::warning::This push has no base commit, so speed is not compared."
          fi
          # The history needs every row's time, which a pull request can do without.
          if [ "$GITHUB_EVENT_NAME" = push ]; then
            mkdir -p "$RUNNER_TEMP/history"
            if git rev-parse --quiet --verify origin/ukbench-history; then
              git archive origin/ukbench-history | tar -x -C "$RUNNER_TEMP/history"
            fi
            options+=(--history "$RUNNER_TEMP/history")
          fi
          python build_tools/ci/run.py "${options[@]}"

      - name: Write the summary
        if: ${{ !cancelled() && hashFiles('results/report.md') != '' }}
        run: cat results/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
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
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v8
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
