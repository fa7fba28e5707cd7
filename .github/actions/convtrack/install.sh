#!/usr/bin/env bash
# Installs this checkout's tracker in a virtualenv of its own, made by $PYTHON, so that the job's Python stays as it is.
set -euo pipefail
command -v convtrack > /dev/null && exit
source=$(cd "$(dirname "$0")/../../.." && pwd) venv=$RUNNER_TEMP/convtrack

"$PYTHON" -m venv "$venv"
"$venv/bin/pip" install --quiet "$source/convtrack"
mkdir "$venv/commands"
ln -s "$venv/bin/asv" "$venv/bin/convtrack" "$venv/commands"
echo "$venv/commands" >> "$GITHUB_PATH"
