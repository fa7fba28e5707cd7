name: Benchmark GPU
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      cap:
        description: The most commits to measure
        type: number
        default: 10
permissions: {}
# A workflow of its own: a job for an offline runner queues for a day, and nothing else may wait for it.
concurrency: benchmark-gpu
jobs:
  measure:
    if: vars.CONVKIT_GPU_RUNNER == 'true'
    permissions:
      contents: write
    uses: ./.github/workflows/measure.yml
    with:
      gpu: true
      cap: ${{ fromJSON(inputs.cap || '10') }}
  models:
    needs: measure
    if: ${{ !cancelled() && vars.CONVKIT_GPU_RUNNER == 'true' }}
    permissions:
      contents: write
    uses: ./.github/workflows/measure.yml
    with:
      gpu: true
      models: true
      cap: 1 # each model is compiled twice for each commit, and a bisect narrows what a night finds
