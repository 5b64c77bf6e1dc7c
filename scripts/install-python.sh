#!/usr/bin/env bash
# Makes a virtual environment satisfy some requirements, given as to `pip install`, and says so first if that
# takes installing anything.
set -euo pipefail

if (($# < 2)); then
    echo "usage: $0 VENV REQUIREMENT..." >&2
    exit 2
fi
venv=$1
shift
pip=("$venv/bin/python" -m pip --disable-pip-version-check)

# With no source of packages, a dry run succeeds only if everything is there already.
"${pip[@]}" --isolated install --dry-run --no-index "$@" &>/dev/null && exit 0

echo "Installing with pip, into $venv: $*" >&2
if ! "${pip[@]}" --version &>/dev/null; then
    "$(dirname "$0")/install-tools.sh" python
    python3 -m venv "$venv"
fi
"${pip[@]}" install --quiet "$@"
