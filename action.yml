name: convtrack check
description: Is this pull request slower? Runs an asv suite on it and on its base, interleaved.
branding:
  icon: activity
  color: blue
inputs:
  config:
    description: The path of asv.conf.json, or of its folder.
    default: "."
  base:
    description: The commit to compare with. A pull request is checked out merged into its base, which is the parent.
    default: HEAD^
  bench:
    description: A regular expression for the benchmarks to run. All by default.
    default: ""
  environment:
    description: With a matrix, the environment to use, as asv's --environment takes it.
    default: ""
  threshold:
    description: The smallest change that counts.
    default: 2%
  seconds:
    description: A time limit for measuring, after both commits are built. None by default. The step fails if that leaves a series without a bound.
    default: ""
  python-version:
    description: The Python that convtrack is installed in, unless it is on the PATH already.
    default: "3.12"
  artifact:
    description: The name under which the report is uploaded. Empty for no upload.
    default: report
outputs:
  report:
    description: The path of the report, in Markdown.
    value: ${{ steps.check.outputs.report }}
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install convtrack
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: '"$GITHUB_ACTION_PATH/.github/actions/convtrack/install.sh"'
    - id: check
      name: Compare with the base
      shell: bash
      env:
        CONFIG: ${{ inputs.config }}
        BASE: ${{ inputs.base }}
        BENCH: ${{ inputs.bench }}
        ENVIRONMENT: ${{ inputs.environment }}
        THRESHOLD: ${{ inputs.threshold }}
        LIMIT: ${{ inputs.seconds }}
      run: |
        report=$RUNNER_TEMP/report.md
        echo "report=$report" >> "$GITHUB_OUTPUT"
        # actions/checkout brings one commit unless it is asked for more. If this fails, the check says what is missing.
        git cat-file -e HEAD^ 2> /dev/null || git fetch --quiet --no-tags --depth=2 origin "$(git rev-parse HEAD)" || true
        options=(--config "$CONFIG" --threshold "$THRESHOLD" --format markdown)
        options+=(${LIMIT:+--seconds "$LIMIT"} ${BENCH:+--bench "$BENCH"} ${ENVIRONMENT:+--environment "$ENVIRONMENT"})
        status=0
        # By its hash: where the config's repository is another than this checkout, HEAD would be that one's.
        convtrack check "${options[@]}" -- "$BASE" "$(git rev-parse HEAD)" > "$report" || status=$?
        [ -s "$report" ] || echo '**Not measured: the check could not run.** Its log says why.' > "$report"
        cat "$report" >> "$GITHUB_STEP_SUMMARY"
        exit "$status"
    - uses: actions/upload-artifact@v7
      if: ${{ !cancelled() && inputs.artifact != '' }}
      with:
        name: ${{ inputs.artifact }}
        path: ${{ runner.temp }}/report.md
