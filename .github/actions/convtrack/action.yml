name: Set up convtrack
description: Put the commands convtrack and asv on the PATH, without installing torch.
inputs:
  python-version:
    description: The Python that they are installed in, unless convtrack is on the PATH already.
    default: "3.12"
runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: '"$GITHUB_ACTION_PATH/install.sh"'
