#!/bin/sh
# Run reweightkit on a node that has no installation of it, no network and no writable home:
#
#     grid_job.sh apply model.json input.root -o weights.root
#
# Ship wheels.tar with the job. Make it with the same Python, on the same kind of system:
#
#     python3 -m pip wheel --wheel-dir wheels '.[xrootd]' && tar cf wheels.tar wheels
#
# Set PYTHON if python3 is older than 3.11. All that this writes for itself goes into
# .reweightkit/ in the working directory. The exit code is reweightkit's, or 4 if the installation
# fails, which another node may cure.
set -eu

python=${PYTHON:-python3}
scratch=.reweightkit  # relative, since pip and PYTHONPATH would split some paths at ; or :

# The packages of an LCG view or of an experiment's software would shadow ours, and its PYTHONHOME
# would give this Python the standard library of another.
unset PYTHONPATH PYTHONHOME
export PYTHONNOUSERSITE=1
cache=$PWD/$scratch/cache
export XDG_CACHE_HOME="$cache" MPLCONFIGDIR="$cache" NUMBA_CACHE_DIR="$cache"

fail() {
    echo "error: $2" >&2
    exit "$1"
}

"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    fail 2 "Python 3.11 or later is needed: set PYTHON"

if [ ! -e "$scratch/installed" ]; then
    [ -r wheels.tar ] || fail 2 "wheels.tar is missing from the working directory"
    mkdir -p "$cache" &&
        tar xf wheels.tar -C "$scratch" &&
        TMPDIR=$scratch "$python" -m pip --isolated install --quiet --no-index --no-deps \
            --no-compile --disable-pip-version-check --upgrade --target "$scratch/packages" \
            "$scratch"/wheels/*.whl >&2 &&
        touch "$scratch/installed" ||
        fail 4 "cannot install the wheels"
fi

PYTHONPATH=$scratch/packages exec "$python" -P -m reweightkit_cli "$@"
