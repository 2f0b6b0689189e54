// Memory that is wanted next, fetched into the second cache a few lines at a time during products.
//
// Copying a block from memory would otherwise leave the multipliers idle, for a fifth of the time
// where the last cache is slow.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "view.h"

namespace plax {

class Lookahead {
 public:
  // More would push out of the cache what is still in use.
  static constexpr int64_t kMaxLines = 1 << 12;
  static constexpr int64_t kBytes = Arena::bytes<const char*>(kMaxLines);

  explicit Lookahead(Arena& arena) : lines_(arena.take<const char*>(kMaxLines)) {}

  // Forget what is listed. What is added from here on is spread over so many products of vectors.
  void restart(int64_t products) { next_ = count_ = 0, products_ = products; }

  // List the elements of `view` at `offset` and along `axes` from there, if they form runs.
  void add(const View& view, int64_t offset, std::span<Factor> axes);

  // How many lines go with so many products.
  int64_t share_of(int64_t products) const { return count_ * products / products_ + 1; }

  void fetch(int64_t lines) {
    const int64_t first = next_, end = next_ = std::min(first + lines, count_);
    for (int64_t i = first; i < end; ++i) __builtin_prefetch(lines_[i], 0, 2);
  }

 private:
  void add_runs(const char* first, int64_t bytes, std::span<const Factor> axes);

  const char** lines_;
  int64_t next_ = 0, count_ = 0, products_ = 1;
};

}  // namespace plax
