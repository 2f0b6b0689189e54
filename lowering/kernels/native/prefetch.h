// Fetching what a kernel will read next into the second cache, a little at a time.
//
// A core can wait for only a dozen lines at once, so a burst of requests stalls it. Spread among
// the multiplications, they cost nothing.
#pragma once

#include <cstdint>

#include "simd.h"

namespace plax {

inline constexpr int64_t kLineBytes = 64;

// Where a line is wanted, as the compiler numbers that.
enum class Cache { kSecond = 2, kFirst = 3 };

// Ask for a line. Its address is a number, as it need not lie in any array.
template <Cache kCache = Cache::kSecond>
PLAX_INLINE void fetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kCache));
}

PLAX_INLINE uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

// Runs of memory that are `pitch` bytes apart.
struct Region {
  uintptr_t first = 0;
  int64_t runs = 0, run_bytes = 0, pitch = 0;

  // Its runs from `from` up to `to`.
  Region part(int64_t from, int64_t to) const {
    return {first + from * pitch, to - from, run_bytes, pitch};
  }
};

class Prefetcher {
 public:
  // To fetch one region, and then another.
  Prefetcher(const Region& first, const Region& second) : region_(first), later_(second) {
    next_run();
  }

  bool is_done() const { return next_ >= end_; }

  // Ask for the next few lines, of which there must be some.
  PLAX_INLINE void step() {
    PLAX_UNROLL for (int line = 0; line < kLinesPerStep; ++line) fetch(next_ + line * kLineBytes);
    if ((next_ += kLinesPerStep * kLineBytes) >= end_) next_run();
  }

 private:
  static constexpr int kLinesPerStep = 4;

  PLAX_INLINE void next_run() {
    if (region_.runs == 0) {
      if (later_.runs == 0) return;
      region_ = later_, later_.runs = 0;
    }
    next_ = region_.first & -kLineBytes, end_ = region_.first + region_.run_bytes;
    region_.first += region_.pitch, --region_.runs;
  }

  Region region_, later_;
  uintptr_t next_ = 0, end_ = 0;
};

}  // namespace plax
