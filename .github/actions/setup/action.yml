name: Set up convkit
description: Install the checkout into .venv and put its commands on the PATH.
inputs:
  gpu:
    description: Whether to fail unless torch and Triton can use a GPU.
    default: "false"
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: "3.12"
    - shell: bash
      run: |
        make install PYTHON=python
        echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
    - name: Require a C compiler
      if: inputs.gpu == 'true'
      shell: bash
      run: |
        command -v "${CC:-gcc}" > /dev/null || { [ -z "${CC:-}" ] && command -v clang > /dev/null; } || {
          echo '::error::Triton needs a C compiler to start on a GPU. Install gcc or clang on this runner, or name one in CC.'
          exit 1
        }
    - name: Require a GPU
      if: inputs.gpu == 'true'
      shell: bash
      run: |
        python -c 'import torch; torch.ones(1, device="cuda").sum().item()' || {
          echo '::error::This job needs a GPU, and torch can use none. The reason is above.'
          exit 1
        }
    - uses: actions/cache@v6
      if: runner.environment == 'github-hosted' # a self-hosted runner keeps its own
      with:
        path: ~/.triton/cache
        key: triton-${{ hashFiles('constraints.txt', 'convkit/backends/triton/**') }}
        restore-keys: triton-
