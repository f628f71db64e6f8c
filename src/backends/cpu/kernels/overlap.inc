// The inner loop of non-maximum suppression.

bool overlaps_any(scalar::Box box, const BoxGroup* groups, int64_t count, float limit) {
  for (const BoxGroup* group = groups; group != groups + count; ++group) {
    int excesses = 0;
#pragma GCC unroll 1
    for (int place = 0; place < BoxGroup::size; ++place) {
      excesses += box.overlap((*group)[place]) > limit ? 1 : 0;
    }
    if (excesses != 0) {
      return true;
    }
  }
  return false;
}
