#!/usr/bin/env bash
# Installs this checkout's tracker in a virtualenv of its own, made by $PYTHON, so that the job's Python stays as it is.
set -euo pipefail
command -v convtrack > /dev/null && exit
source=$(cd "$(dirname "$0")/../../.." && pwd) venv=$RUNNER_TEMP/convtrack

"$PYTHON" -m venv "$venv"
"$PYTHON" - "$source/pyproject.toml" > "$venv/requirements.txt" << 'END'
import pathlib, sys, tomllib
needed = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]["dependencies"]
print(*(line for line in needed if not line.startswith("torch")), sep="\n")
END
"$venv/bin/pip" install --quiet --requirement "$venv/requirements.txt"
"$venv/bin/pip" install --quiet --no-deps "$source"
mkdir "$venv/commands"
ln -s "$venv/bin/asv" "$venv/bin/convtrack" "$venv/commands"
echo "$venv/commands" >> "$GITHUB_PATH"
