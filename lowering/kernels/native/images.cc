#include "images.h"

#include <algorithm>

#include "simd.h"

namespace plax {
namespace {

// These two write whole vectors, and so go beyond `count`.
PLAX_INLINE void clear(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store(to + i, Floats{});
    asm("");  // most stretches are too short for a call to `memset`
  }
}

PLAX_INLINE void copy(const float* from, float* to, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    store(to + i, load(from + i));
    asm("");
  }
  if (i < count) store(to + i, load_first(from + i, count - i));
}

Index pixel_of(const Box& box, const Index& index) {
  Index pixel = times(index, box.spacing);
  for (int axis = 0; axis < 4; ++axis) pixel[axis] += box.first[axis];
  return pixel;
}

// The pixels of `box` along one axis that are inside images of this size.
Range inside_of(const Box& box, int axis, int64_t size) {
  const auto first_from = [&](int64_t place) {
    const int64_t distance = std::max<int64_t>(place - box.first[axis], 0);
    return std::min(divide_up(distance, box.spacing[axis]), box.size[axis]);
  };
  return {first_from(0), first_from(size) - first_from(0)};
}

}  // namespace

Images::Images(const View& view) : view_(view) {
  for (int axis = 0; axis < 4; ++axis) {
    const Factor& factor = axis < 3 ? view.matrices.factors[axis] : view.rows.factors[0];
    size_[axis] = factor.size;
    strides_[axis] = factor.stride;
  }
  has_channels_last_ = view.is_plain() && view.columns.stride() == 1;
}

bool Images::has_in_place(const Box& box) const {
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t last = box.first[axis] + (box.size[axis] - 1) * box.spacing[axis];
    if (box.first[axis] < 0 || last >= size_[axis]) return false;
  }
  return has_channels_last_;
}

Pixels Images::in_place(const Box& box, Range channels) const {
  const int64_t offset = view_.start + dot(box.first, strides_) + channels.first;
  return {static_cast<float*>(view_.array) + offset, times(strides_, box.spacing)};
}

View Images::row(const Index& first, const Factor& pixels) const {
  const Axis axis{{&pixels, 1}};
  return {view_.element, view_.array, view_.start + dot(first, strides_),
          axis,          axis,        view_.columns};
}

Pixels Images::read(const Box& box, Range channels, float* buffer, int64_t pitch) const {
  const Pixels pixels = Pixels::in(buffer, box.size, pitch);
  // In each row, the pixels from `left` to `right` are inside.
  const Range inside = inside_of(box, 3, size_[3]);
  const int64_t left = inside.first, count = inside.size, right = left + count;
  const int64_t width = box.size[3], stride = box.spacing[3] * strides_[3];

  for_rows(box.size, [&](Index index) {
    float* const to = pixels.at(index);
    index[3] = left;
    const Index first = pixel_of(box, index);
    bool is_inside = count > 0;
    for (int axis = 0; axis < 3; ++axis) is_inside &= first[axis] >= 0 && first[axis] < size_[axis];
    if (!is_inside) return clear(to, width * pitch);
    if (!has_channels_last_) {
      clear(to, width * pitch);
      return row(first, {count, stride})
          .read({0, 0, count, channels.first, channels.size}, to + left * pitch, pitch);
    }
    clear(to, left * pitch);
    const float* from = in_place({first, kOnes}, channels).first;
    if (stride == channels.size && pitch == channels.size) {
      copy(from, to + left * pitch, count * pitch);
    } else {
      for (int64_t x = left; x < right; ++x) {
        copy(from + (x - left) * stride, to + x * pitch, channels.size);
      }
    }
    clear(to + right * pitch, (width - right) * pitch);
  });
  return pixels;
}

void Images::look_ahead(const Box& box, Range channels, Lookahead& lookahead) const {
  if (!view_.columns.is_regular()) return;
  int64_t offset = view_.start + channels.first * view_.columns.stride();
  Factor axes[5];
  for (int axis = 0; axis < 4; ++axis) {
    const Range inside = inside_of(box, axis, size_[axis]);
    offset += (box.first[axis] + inside.first * box.spacing[axis]) * strides_[axis];
    axes[axis] = {inside.size, box.spacing[axis] * strides_[axis]};
  }
  axes[4] = {channels.size, view_.columns.stride()};
  if (std::ranges::all_of(axes, [](Factor x) { return x.size > 0; }))
    lookahead.add(view_, offset, axes);
}

void Images::write(const Box& box, Range channels, const Pixels& from) const {
  const Factor pixels{box.size[3], box.spacing[3] * strides_[3]};
  for_rows(box.size, [&](const Index& index) {
    row(pixel_of(box, index), pixels)
        .write({0, 0, pixels.size, channels.first, channels.size}, from.at(index), from.strides[3]);
  });
}

}  // namespace plax
