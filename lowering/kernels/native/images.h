// A batch of images with up to three axes of space, and boxes of their pixels in the cache.
#pragma once

#include <array>
#include <cstdint>

#include "lookahead.h"
#include "view.h"

namespace plax {

// A number for the batch, and one for each axis of space.
using Index = std::array<int64_t, 4>;
inline constexpr Index kOnes = {1, 1, 1, 1};

inline int64_t volume(const Index& size) { return size[0] * size[1] * size[2] * size[3]; }

inline int64_t dot(const Index& a, const Index& b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
}

inline Index times(const Index& a, const Index& b) {
  return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
}

// Call `visit(index)` for the first pixel of each row of a box of this size.
template <class Visit>
inline void for_rows(const Index& size, Visit visit) {
  for (int64_t image = 0; image < size[0]; ++image) {
    for (int64_t plane = 0; plane < size[1]; ++plane) {
      for (int64_t row = 0; row < size[2]; ++row) visit(Index{image, plane, row, 0});
    }
  }
}

struct Range {
  int64_t first, size;
};

// `size` pixels along each axis, which are `spacing` apart.
struct Box {
  Index first, size, spacing = kOnes;
};

// Pixels in memory, each with its channels side by side.
struct Pixels {
  float* first;
  Index strides;

  // A box of this size that fills `buffer`, with its pixels `pitch` apart.
  static Pixels in(float* buffer, const Index& size, int64_t pitch) {
    return {
        buffer,
        {size[1] * size[2] * size[3] * pitch, size[2] * size[3] * pitch, size[3] * pitch, pitch}};
  }

  float* at(const Index& index) const { return first + dot(index, strides); }
};

// A view whose matrices have three factors, whose rows have one, and whose columns are channels.
class Images {
 public:
  explicit Images(const View& view);

  const Index& size() const { return size_; }

  // Whether `box` can be used where it lies: inside the images, as float32 with the channels last.
  bool has_in_place(const Box& box) const;
  Pixels in_place(const Box& box, Range channels) const;

  // Copy `box` to `buffer`, with zeros for pixels outside the images and for the lanes after the
  // channels, as far as `pitch` has room. The buffer needs a spare vector at its end.
  Pixels read(const Box& box, Range channels, float* buffer, int64_t pitch) const;

  // List what `box` has of the images.
  void look_ahead(const Box& box, Range channels, Lookahead& lookahead) const;

  // Copy to a box that lies inside the images.
  void write(const Box& box, Range channels, const Pixels& from) const;

 private:
  // Some pixels of one row, from `first` on, as a matrix. `pixels` holds their stride.
  View row(const Index& first, const Factor& pixels) const;

  View view_;
  Index size_, strides_;
  bool has_channels_last_;
};

}  // namespace plax
