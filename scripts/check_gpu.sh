#!/usr/bin/env bash
# Runs the device tests on a real GPU: under compute-sanitizer, and as plans for older cards.
#
#     check_gpu.sh [TEST_PROGRAM [GTEST_FILTER]]
set -uo pipefail
# The sanitizer takes memory of its own, and counts a refused allocation as an error.
tests=("${1:-build/bin/tenon_device_tests}" "--gtest_filter=${2:--Endurance.*}" --gtest_brief=1)
export TENON_TEST_DEVICE=cuda

failed=0
for tool in memcheck racecheck; do
  echo "== $tool"
  compute-sanitizer --tool "$tool" --error-exitcode 1 "${tests[@]}" || failed=1
done
# With four multiprocessors, small problems reach the libraries and the paths of large ones.
for target in "sm_75 ptx" "sm_80 ptx" "sm_90 4"; do
  echo "== $target"
  TENON_TEST_TARGET=$target "${tests[@]}" || failed=1
done
exit $failed
