# Sourced by the scripts beside it: makes .venv with the project installed, and puts it first on PATH.
# Set EXTRAS before sourcing to install extras too, and PFA_VENV to use an environment of your own as it is.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${PFA_VENV:-$ROOT/.venv}
if [ -z "${PFA_VENV:-}" ]; then
    wanted=$(tr -d '[:space:]' <"$ROOT/.python-version")
    if [ "$("$VENV/bin/python" -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)" != "$wanted" ]; then
        interpreter=$("$ROOT/tools/_python" "$wanted")
        "$interpreter" -m venv --clear "$VENV"
    fi
    installed="$VENV/installed-${EXTRAS:-base}"
    if ! cmp -s "$ROOT/pyproject.toml" "$installed"; then
        echo "Installing into $VENV ..." >&2
        "$VENV/bin/python" -m pip install --quiet --editable "$ROOT${EXTRAS:+[$EXTRAS]}"
        cp "$ROOT/pyproject.toml" "$installed"
    fi
fi
export PATH="$VENV/bin:$PATH"
