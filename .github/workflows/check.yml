name: Check
on:
  pull_request:
    types: [opened, synchronize, reopened, labeled]
permissions:
  contents: read
concurrency:
  group: check-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  check:
    # Only a branch of this repository gets the GPU runner, whatever its labels.
    runs-on: >-
      ${{ fromJSON(vars.CONVKIT_GPU_RUNNER == 'true'
      && github.event.pull_request.head.repo.full_name == github.repository
      && contains(github.event.pull_request.labels.*.name, 'benchmark-gpu')
      && '["self-hosted", "gpu"]' || '["ubuntu-latest"]') }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # HEAD is the pull request merged into its base, which is HEAD^
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          gpu: ${{ runner.environment == 'self-hosted' }}
      - uses: ./
