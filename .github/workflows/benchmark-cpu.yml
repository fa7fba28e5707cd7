name: Benchmark CPU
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
concurrency: benchmark-cpu
jobs:
  measure:
    permissions:
      contents: write
    uses: ./.github/workflows/measure.yml
    with:
      gpu: false
      cap: ${{ fromJSON(inputs.cap || '10') }}
