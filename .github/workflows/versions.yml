name: Versions
on:
  schedule:
    - cron: "43 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        torch: ["torch==2.11.*", "torch"] # the oldest that pyproject.toml allows, and the newest
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - name: Take this torch, with the Triton that it brings
        env:
          TORCH: ${{ matrix.torch }}
        run: |
          echo "$TORCH" > constraints.txt
          [ "$TORCH" = torch ] || echo 'numpy<2.4' >> constraints.txt # for the interpreter of Triton 3.6
      - run: make test test-slow PYTHON=python
