// Elementary functions of whole vectors, for a program of `steps.h` to call.
#pragma once

#include <cstdint>

#include "simd.h"

namespace plax {

// In the order of `Function` in tiles/nodes.py.
enum class Function : int64_t {
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kLogistic,
  kSechSquared,
  kErf,
  kErfc,
  kSqrt,
  kSin,
  kCos,
  kFloor,
  kRoundToEven,
  kRoundToBfloat16,
  kRoundToFloat16,
  kFromSigned,
  kFromUnsigned,
  kToSigned,
};

// Replace each of `count` vectors by its image.
void apply(Function function, Floats* vectors, int count);

// Replace each of `count` vectors by its power.
void raise(Floats* bases, const Floats* exponents, int count);

// Encrypt the counters (a, b) in place, by Threefry-2x32 with 20 rounds (Salmon et al., 2011).
void encrypt(const Floats* key0, const Floats* key1, Floats* a, Floats* b, int count);

}  // namespace plax
