# Sourced by the other scripts: makes .venv if need be, installs the package with the extras in $extras, and enters it.
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { echo "Python 3.11 or later is needed: set PYTHON" >&2; exit 1; }
[ -x .venv/bin/pip ] || "$python" -m venv .venv
stamp=".venv/installed-$extras"
if ! cmp -s pyproject.toml "$stamp"; then
    echo "Installing into .venv ..." >&2
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${extras:+[$extras]}"
    cp pyproject.toml "$stamp"
fi
PATH="$PWD/.venv/bin:$PATH"
