#include "lookahead.h"

namespace plax {

void Lookahead::add(const View& view, int64_t offset, std::span<Factor> axes) {
  const int64_t size = view.element == Element::kWord ? 4 : 2;
  const char* first = static_cast<const char*>(view.array) + offset * size;
  for (Factor& axis : axes) {
    if (axis.stride < 0) first += (axis.size - 1) * axis.stride * size;
    axis = {axis.stride == 0 ? 1 : axis.size, (axis.stride < 0 ? -size : size) * axis.stride};
  }
  int64_t bytes = size;
  for (size_t round = 0; round < axes.size(); ++round) {
    for (Factor& axis : axes) {
      if (axis.stride == bytes) bytes *= axis.size, axis.size = 1;
    }
  }
  if (bytes >= 32) add_runs(first, bytes, axes);
}

void Lookahead::add_runs(const char* first, int64_t bytes, std::span<const Factor> axes) {
  while (!axes.empty() && axes.back().size == 1) axes = axes.first(axes.size() - 1);
  if (axes.size() > 1) {
    for (int64_t i = 0; i < axes[0].size && count_ < kMaxLines; ++i) {
      add_runs(first + i * axes[0].stride, bytes, axes.subspan(1));
    }
    return;
  }
  const Factor runs = axes.empty() ? Factor{1, 0} : axes[0];
  int64_t count = count_;
  for (int64_t i = 0; i < runs.size; ++i) {
    const int64_t end = std::min(bytes, 64 * (kMaxLines - count));
    for (int64_t at = 0; at < end; at += 64) lines_[count++] = first + i * runs.stride + at;
  }
  count_ = count;
}

}  // namespace plax
