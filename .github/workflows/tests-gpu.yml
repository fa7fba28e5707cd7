name: Tests GPU
on:
  push:
    branches: [main]
  pull_request:
    types: [opened, synchronize, reopened, labeled]
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: tests-gpu-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    # Only a branch of this repository gets the GPU runner, whatever its labels.
    if: >-
      vars.CONVKIT_GPU_TESTS == 'true' && (github.event_name != 'pull_request'
      || (github.event.pull_request.head.repo.full_name == github.repository
      && contains(github.event.pull_request.labels.*.name, 'test-gpu')))
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/setup
        with:
          gpu: true
      - run: pytest -m 'gpu and not downloads' --numprocesses 4
      # These run on the GPU where there is one, and are otherwise interpreted or simulated.
      - run: pytest tests/convkit/backends/triton tests/convkit/compile -m 'not gpu' --numprocesses 4
