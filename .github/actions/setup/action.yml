name: Set up convkit
description: Install the checkout into .venv and put its commands on the PATH.
inputs:
  gpu:
    description: Whether to install torch's CUDA build, which is several gigabytes.
    default: "false"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - shell: bash
      env:
        GPU: ${{ inputs.gpu }}
      run: |
        if [ "$GPU" != true ]; then
          python -m venv .venv
          .venv/bin/pip install -c constraints.txt torch --index-url https://download.pytorch.org/whl/cpu
        fi
        make install PYTHON=python
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - uses: actions/cache@v4
      if: inputs.gpu != 'true'
      with:
        path: ~/.triton/cache
        key: triton-${{ hashFiles('constraints.txt', 'convkit/backends/triton/**') }}
        restore-keys: triton-
