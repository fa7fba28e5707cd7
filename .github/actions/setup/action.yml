name: Set up convkit
description: Install the checkout into .venv and put its commands on the PATH.
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - shell: bash
      run: |
        make install PYTHON=python
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - uses: actions/cache@v4
      if: runner.environment == 'github-hosted' # a self-hosted runner keeps its own
      with:
        path: ~/.triton/cache
        key: triton-${{ hashFiles('constraints.txt', 'convkit/backends/triton/**') }}
        restore-keys: triton-
