#!/usr/bin/env bash
# Installs this checkout's tracker in a virtualenv of its own, made by $PYTHON, so that the job's Python stays as it is.
set -euo pipefail
command -v convtrack > /dev/null && exit
source=$(cd "$(dirname "$0")/../../.." && pwd) venv=$RUNNER_TEMP/convtrack

# Outside GitHub's own images, setup-python's builds find their library only through this variable. It is set for our
# commands alone, and for the Pythons that they start.
library=$(cd "$(dirname "$PYTHON")/.." && pwd)/lib
printf -v setting 'export LD_LIBRARY_PATH=%q${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}' "$library"
compgen -G "$library/libpython*.so*" > /dev/null || setting=
eval "$setting"

"$PYTHON" -m venv "$venv"
"$venv/bin/pip" install --quiet "$source/convtrack[environments]"
mkdir "$venv/commands" "$venv/tools"
ln -s "$venv/bin/uv" "$venv/tools"
for name in asv convtrack; do
  {
    echo '#!/usr/bin/env bash'
    echo "$setting"
    # asv's other types of environment need their tools. Those that the job has come first.
    printf 'export PATH=$PATH:%q${CONDA:+:$CONDA/condabin}\n' "$venv/tools"
    printf 'exec %q "$@"\n' "$venv/bin/$name"
  } > "$venv/commands/$name"
  chmod +x "$venv/commands/$name"
done
echo "$venv/commands" >> "$GITHUB_PATH"
