# docs/ci.md explains the inputs. They reach the scripts only as variables, so they stay text.
name: ukbench
description: Check the tracked cases, and fail if this change breaks one or makes it slower

inputs:
  args:
    description: Cases and options for `ukbench run`, quoted as in a shell
    default: ""
  base-ref:
    description: The commit to compare with. Default is the pull request's base, or the commit before the push
    default: ""
  shard:
    description: Only this share of the cases, as in 2/4
    default: ""
  working-directory:
    description: The folder to run in
    default: .
  extras:
    description: The extras to install with ukbench, as in torch,onnx
    default: ""
  artifact:
    description: The name to upload the results under. A shard adds its number. Empty uploads nothing
    default: ukbench-results

outputs:
  results:
    description: The results folder, which holds the reports
    value: ${{ steps.run.outputs.results }}
  status:
    description: The exit status of `ukbench run`
    value: ${{ steps.run.outputs.status }}

runs:
  using: composite
  steps:
    - name: Install ukbench
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
      # The packages that the job has installed stay visible, since its models import them.
      run: |
        environment=${VIRTUAL_ENV:-$RUNNER_TEMP/ukbench-venv}
        [ -d "$environment" ] || python3 -m venv --system-site-packages "$environment"
        "$environment/bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        echo "$environment/bin" >> "$GITHUB_PATH"

    - uses: actions/cache@v5
      with:
        path: ${{ runner.temp }}/ukbench-cache
        key: ukbench-${{ runner.arch }}-${{ github.job }}-${{ inputs.shard }}-${{ github.sha }}
        restore-keys: ukbench-${{ runner.arch }}-${{ github.job }}-${{ inputs.shard }}-

    - name: Run, compare and report
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGS: ${{ inputs.args }}
        BASE_REF: ${{ inputs.base-ref }}
        SHARD: ${{ inputs.shard }}
        ARTIFACT: ${{ inputs.artifact }}
        UKBENCH_CACHE_DIR: ${{ runner.temp }}/ukbench-cache
      run: python "$GITHUB_ACTION_PATH/build_tools/ci/action.py"

    - uses: actions/upload-artifact@v7
      if: ${{ !cancelled() && inputs.artifact != '' && steps.run.outputs.results != '' }}
      with:
        name: ${{ steps.run.outputs.artifact }}
        path: ${{ steps.run.outputs.results }}
