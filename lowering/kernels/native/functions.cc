// The polynomials are minimax fits for the relative error, by Lawson's algorithm, with the highest
// power first. Subnormal numbers are flushed to zero on XLA's threads, as in its own kernels.
#include "functions.h"

#include <limits>

namespace plax {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
// log(2), as a part whose multiples are exact and the remainder.
constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f, kLog2OfE = 1.44269504f;

template <class... Coefficients>
PLAX_INLINE Floats polynomial(Floats x, float first, Coefficients... rest) {
  Floats sum = splat(first);
  ((sum = multiply_add(sum, x, splat(rest))), ...);
  return sum;
}

PLAX_INLINE Floats magnitude(Floats x) { return as<Floats>(as<Words>(x) & 0x7fffffff); }

PLAX_INLINE Floats with_sign_of(Floats x, Floats size) {
  return as<Floats>(as<Words>(size) | (as<Words>(x) & 0x80000000));
}

// These let NaN through.
PLAX_INLINE Floats at_most(Floats x, float limit) { return limit < x ? splat(limit) : x; }
PLAX_INLINE Floats at_least(Floats x, float limit) { return limit > x ? splat(limit) : x; }

// exp(x) = 2**exponent * (1 + excess)
struct Exponential {
  Floats exponent, excess;
};

PLAX_INLINE Exponential split_exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // adding it leaves no fraction
  const Floats n = multiply_add(x, splat(kLog2OfE), splat(kRounder)) - kRounder;
  const Floats r = multiply_add(n, splat(-kLog2Low), multiply_add(n, splat(-kLog2High), x));
  const Floats curve =
      polynomial(r, 0.0013882512f, 0.00836655777f, 0.0416672006f, 0.166665435f, 0.49999997f);
  return {n, multiply_add(r * r, curve, r)};
}

PLAX_INLINE Floats exp(Floats x) {
  const auto [exponent, excess] = split_exponential(at_most(at_least(x, -104), 89));
  return times_power_of_two(1 + excess, exponent);
}

// For `x` from -20 to 89. It is worked out halved, as 2**exponent may overflow before it does.
PLAX_INLINE Floats bounded_expm1(Floats x) {
  const auto [exponent, excess] = split_exponential(x);
  const Floats half = times_power_of_two(splat(0.5f), exponent);
  return 2 * multiply_add(half, excess, half - 0.5f);
}

PLAX_INLINE Floats expm1(Floats x) {
  return magnitude(x) < 1e-10f ? x : bounded_expm1(at_most(at_least(x, -20), 89));
}

PLAX_INLINE Floats tanh(Floats x) {
  const Floats size = magnitude(x), grown = bounded_expm1(2 * at_most(size, 10));
  return size < 2e-4f ? x : with_sign_of(x, grown / (grown + 2));
}

PLAX_INLINE Floats sech_squared(Floats x) {
  const Floats decay = exp(-2 * magnitude(x));
  return 4 * decay / ((1 + decay) * (1 + decay));
}

PLAX_INLINE Floats log(Floats x) {
  // x = 2**k * (1 + f), where 1 + f is within a factor of sqrt(2) of 1.
  const Ints exponent = as<Ints>(as<Words>(x) - as<uint32_t>(0.70710678f)) >> 23;
  const Floats k = convert<Floats>(exponent);
  const Floats f = as<Floats>(as<Words>(x) - (as<Words>(exponent) << 23)) - 1;
  const Floats curve = polynomial(f, -0.0763442963f, 0.127615497f, -0.131601945f, 0.142017618f,
                                  -0.166233569f, 0.200012267f, -0.250008225f, 0.333333313f, -0.5f);
  const Floats small = multiply_add(f * f, curve, k * kLog2Low) + f;
  const Floats y = x < kInfinity ? multiply_add(k, splat(kLog2High), small) : x;
  return x == 0 ? splat(-kInfinity) : x < 0 ? splat(kNan) : y;
}

PLAX_INLINE Floats log1p(Floats x) {
  const Floats sum = 1 + x, y = log(sum), lost = x - (sum - 1);
  return sum == 1 ? x : magnitude(y) < kInfinity ? y + lost / sum : y;
}

// erfc(size) = exp(-size**2) * t * P(t), with t = 2 / (2 + size)
PLAX_INLINE Floats upper_tail(Floats size) {
  const Floats x = at_most(size, 10.2f), t = 2 / (2 + x), square = x * x;
  const Floats scaled =
      t * polynomial(t - 0.5f, -0.0591245964f, 0.0483486131f, 0.0953278169f, -0.103004195f,
                     -0.171867535f, 0.14574106f, 0.558939219f, 0.687160969f, 0.510791361f);
  // Rounding the square would cost up to seven bits of the exponential.
  return exp(-square) * multiply_add(scaled, multiply_add(-x, x, square), scaled);
}

PLAX_INLINE Floats erfc(Floats x) {
  const Floats tail = upper_tail(magnitude(x));
  return x < 0 ? 2 - tail : x == 0 ? splat(1) : tail;
}

PLAX_INLINE Floats erf(Floats x) {
  const Floats size = magnitude(x);
  const Floats curve = polynomial(x * x, 7.84671865e-05f, -0.00080078491f, 0.00518803112f,
                                  -0.0268536322f, 0.112835795f, -0.37612626f, 0.128379166f);
  return size < 1 ? multiply_add(x, curve, x) : with_sign_of(x, 1 - upper_tail(size));
}

// As XLA converts: NaN gives 0, and what is out of range gives the nearest bound.
PLAX_INLINE Floats to_signed(Floats x) {
  const Floats safe = magnitude(x) < 0x1p31f ? x : Floats{};
  const Ints greatest = Ints{} + std::numeric_limits<int32_t>::max();
  return as<Floats>(x >= 0x1p31f ? greatest : x <= -0x1p31f ? ~greatest : convert<Ints>(safe));
}

// For a function of one number. The compiler makes one instruction of those that have one.
template <class Scalar>
PLAX_INLINE Floats by_lane(Floats x, Scalar function) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane]);
  return x;
}

PLAX_INLINE Words rotate_left(Words x, int bits) { return x << bits | x >> (32 - bits); }

// Several vectors at a time, since each round waits for the one before.
template <int kCount>
PLAX_INLINE void encrypt_together(const Floats* key0, const Floats* key1, Floats* first,
                                  Floats* second) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  Words keys[3][kCount], a[kCount], b[kCount];
  PLAX_UNROLL for (int i = 0; i < kCount; ++i) {
    keys[0][i] = as<Words>(key0[i]);
    keys[1][i] = as<Words>(key1[i]);
    keys[2][i] = keys[0][i] ^ keys[1][i] ^ 0x1BD11BDA;
    a[i] = as<Words>(first[i]) + keys[0][i];
    b[i] = as<Words>(second[i]) + keys[1][i];
  }
  PLAX_UNROLL for (uint32_t group = 0; group < 5; ++group) {
    PLAX_UNROLL for (int round = 0; round < 4; ++round) {
      PLAX_UNROLL for (int i = 0; i < kCount; ++i) {
        a[i] += b[i];
        b[i] = a[i] ^ rotate_left(b[i], kRotations[group % 2][round]);
      }
    }
    PLAX_UNROLL for (int i = 0; i < kCount; ++i) {
      a[i] += keys[(group + 1) % 3][i];
      b[i] += keys[(group + 2) % 3][i] + (group + 1);
    }
  }
  PLAX_UNROLL for (int i = 0; i < kCount; ++i) {
    first[i] = as<Floats>(a[i]);
    second[i] = as<Floats>(b[i]);
  }
}

}  // namespace

void apply(Function function, Floats* vectors, int count) {
  const auto each = [&](auto image) {
    for (int i = 0; i < count; ++i) vectors[i] = image(vectors[i]);
  };
  const auto each_lane = [&](auto image) { each([&](Floats x) { return by_lane(x, image); }); };
  switch (function) {
    case Function::kExp:
      return each([](Floats x) { return exp(x); });
    case Function::kExpm1:
      return each([](Floats x) { return expm1(x); });
    case Function::kLog:
      return each([](Floats x) { return log(x); });
    case Function::kLog1p:
      return each([](Floats x) { return log1p(x); });
    case Function::kTanh:
      return each([](Floats x) { return tanh(x); });
    case Function::kLogistic:
      return each([](Floats x) { return 1 / (1 + exp(-x)); });
    case Function::kSechSquared:
      return each([](Floats x) { return sech_squared(x); });
    case Function::kErf:
      return each([](Floats x) { return erf(x); });
    case Function::kErfc:
      return each([](Floats x) { return erfc(x); });
    case Function::kSqrt:
      return each([](Floats x) { return square_root(x); });
    case Function::kSin:
      return each_lane([](float x) { return __builtin_sinf(x); });
    case Function::kCos:
      return each_lane([](float x) { return __builtin_cosf(x); });
    case Function::kFloor:
      return each_lane([](float x) { return __builtin_floorf(x); });
    case Function::kRoundToEven:
      return each_lane([](float x) { return __builtin_nearbyintf(x); });
    case Function::kRoundToBfloat16:
      return each([](Floats x) { return from_bfloat16(to_bfloat16(x)); });
    case Function::kRoundToFloat16:
      return each([](Floats x) { return from_float16(to_float16(x)); });
    case Function::kFromSigned:
      return each([](Floats x) { return convert<Floats>(as<Ints>(x)); });
    case Function::kFromUnsigned:
      return each([](Floats x) { return convert<Floats>(as<Words>(x)); });
    case Function::kToSigned:
      return each([](Floats x) { return to_signed(x); });
  }
}

void raise(Floats* bases, const Floats* exponents, int count) {
  for (int i = 0; i < count; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) {
      bases[i][lane] = __builtin_powf(bases[i][lane], exponents[i][lane]);
    }
  }
}

void encrypt(const Floats* key0, const Floats* key1, Floats* a, Floats* b, int count) {
  int i = 0;
  for (; i + 4 <= count; i += 4) encrypt_together<4>(key0 + i, key1 + i, a + i, b + i);
  for (; i < count; ++i) encrypt_together<1>(key0 + i, key1 + i, a + i, b + i);
}

}  // namespace plax
