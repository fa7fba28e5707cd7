name: Measure
on:
  workflow_call:
    inputs:
      gpu:
        type: boolean
        required: true
      cap:
        type: number
        required: true
      models:
        description: Whether to measure the compiled models, in place of the usual series
        type: boolean
        default: false
permissions: {}
jobs:
  measure:
    runs-on: ${{ fromJSON(inputs.gpu && '["self-hosted", "gpu"]' || '["ubuntu-latest"]') }}
    timeout-minutes: 350
    permissions:
      contents: write # to push to the results branch
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.repository.default_branch }}
          fetch-depth: 0
      - uses: ./.github/actions/setup
        with:
          gpu: ${{ inputs.gpu }}
      - name: Install the models' packages
        if: inputs.models
        run: pip install -c constraints.txt -e '.[models]'
      - name: Fetch the results
        run: convkit results fetch
      - name: Measure, confirm and bisect
        timeout-minutes: 330
        env:
          CAP: ${{ inputs.cap }}
          BENCH: ${{ inputs.models && '^compiled/.*-gpu/' || '' }}
        # Status 1 is an open alert, which the site and the issues report.
        run: convkit nightly --cap "$CAP" ${BENCH:+--bench "$BENCH"} --format markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
      - name: Save the results
        if: always()
        run: convkit results push
