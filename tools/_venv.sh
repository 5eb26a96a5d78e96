# Sourced by the scripts beside it: makes .venv with the project installed, and puts it first on PATH.
# Set EXTRAS before sourcing to install extras too, and PFA_VENV to use an environment of your own as it is.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=${PFA_VENV:-$ROOT/.venv}
if [ -z "${PFA_VENV:-}" ]; then
    [ -x "$VENV/bin/python" ] || python3 -m venv "$VENV"
    installed="$VENV/installed-${EXTRAS:-base}"
    if ! cmp -s "$ROOT/pyproject.toml" "$installed"; then
        echo "Installing into $VENV ..." >&2
        "$VENV/bin/python" -m pip install --quiet --editable "$ROOT${EXTRAS:+[$EXTRAS]}"
        cp "$ROOT/pyproject.toml" "$installed"
    fi
fi
export PATH="$VENV/bin:$PATH"
