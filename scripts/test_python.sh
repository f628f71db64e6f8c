#!/usr/bin/env bash
# Builds the wheel, installs it in the given virtual environment, and runs the Python tests.
# Further arguments go to pytest. The environment needs .ci/requirements.txt.
set -euo pipefail
environment=$(realpath "${1:?give the folder of a virtual environment}")
cd "$(dirname "$0")/.."

# With the compiler and the base folder of the default build, ccache has most of it.
CXX=${CXX:-c++} CCACHE_BASEDIR=$PWD CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_EXPORT_COMPILE_COMMANDS=ON \
  "$environment/bin/pip" install --quiet --no-build-isolation --no-deps --force-reinstall \
  --config-settings build-dir=build-wheel .

# Ray must not reach beyond this machine, so the tests get a network that has only loopback.
exec unshare --map-root-user --net \
  bash -c 'ip link set lo up && exec "$@"' - "$environment/bin/python" -m pytest "${@:2}"
