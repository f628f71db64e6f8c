#!/usr/bin/env bash
# Builds the device tests for aarch64, and runs them on the CPU under qemu-user. For Debian 12, as
# root. CXX names a cross compiler of GCC 15 or later. Further arguments go to the tests.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install-packages.sh debootstrap qemu-user
compiler=${CXX:?name a cross compiler for aarch64 in CXX}

# Debian's libraries for Arm, unpacked but not installed.
root=${XDG_CACHE_HOME:-$HOME/.cache}/tenon-dev/aarch64
if [[ ! -d $root/usr/include/hwy ]]; then
  packages=$(printf 'lib%s-dev,' protobuf hwy fmt xxhash gtest gmock)
  debootstrap --arch=arm64 --variant=minbase --download-only --include="${packages}nlohmann-json3-dev" bookworm "$root"
  for package in "$root"/var/cache/apt/archives/{lib,zlib,googletest,nlohmann}*.deb; do
    # The compiler has its own headers for the C library.
    [[ $package == */libc6-dev_* ]] || dpkg-deb --extract "$package" "$root"
  done
fi

libraries=$root/usr/lib/aarch64-linux-gnu:$root/lib/aarch64-linux-gnu
# Only the emulator needs Boost. It is not built, so this machine's will do.
cmake --preset default -B build-aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER="$compiler" -DCMAKE_PREFIX_PATH="$root/usr" \
  -DCMAKE_LIBRARY_ARCHITECTURE=aarch64-linux-gnu -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$libraries" \
  -DBoost_DIR="$(echo /usr/lib/*/cmake/Boost-*)"
cmake --build build-aarch64 --target tenon_device_tests
# Debian's C++ runtime is older than the compiler's.
runtime=$("$compiler" -print-file-name=libstdc++.so.6)
qemu-aarch64 -L "$root" -E LD_PRELOAD="$runtime" build-aarch64/bin/tenon_device_tests "$@"
