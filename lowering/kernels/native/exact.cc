// Elementwise operations on a few numbers, which Python calls without XLA. See `exact.py`.
//
// Each element lies in the low bits of a word of 64, and the bits above it are clear.

#include <algorithm>
#include <cmath>
#include <span>

#include "functions.h"

namespace plax {
namespace {

// In the order of `_CODES` in exact.py.
enum class Code : int64_t {
  kConvert,
  kAnd,
  kOr,
  kXor,
  kNot,
  kShiftLeft,
  kShiftRight,
  kAdd,
  kSub,
  kMul,
  kRem,
  kLess,
  kSelect,
  kThreefry,
  kFloatAdd,
  kFloatSub,
  kFloatMul,
  kFloatLess,
  kErfInv,  // its second operand is the table of coefficients
};

struct Operand {
  int64_t start, stride;
};

struct Instruction {
  Code code;
  // The bits of one result, their number, and the position of the first.
  int64_t bits, count, start;
  Operand operands[4];
};

float to_float(uint64_t word) { return as<float>(static_cast<uint32_t>(word)); }

uint64_t compute(Code code, uint64_t a, uint64_t b, uint64_t c) {
  switch (code) {
    case Code::kAnd:
      return a & b;
    case Code::kOr:
      return a | b;
    case Code::kXor:
      return a ^ b;
    case Code::kNot:
      return ~a;
    case Code::kShiftLeft:
      return b < 64 ? a << b : 0;
    case Code::kShiftRight:
      return b < 64 ? a >> b : 0;
    case Code::kAdd:
      return a + b;
    case Code::kSub:
      return a - b;
    case Code::kMul:
      return a * b;
    case Code::kRem:
      return b == 0 ? a : a % b;
    case Code::kLess:
      return a < b;
    case Code::kSelect:
      return a != 0 ? b : c;
    case Code::kFloatAdd:
      return as<uint32_t>(to_float(a) + to_float(b));
    case Code::kFloatSub:
      return as<uint32_t>(to_float(a) - to_float(b));
    case Code::kFloatMul:
      return as<uint32_t>(to_float(a) * to_float(b));
    case Code::kFloatLess:
      return to_float(a) < to_float(b);
    default:
      return a;  // a conversion only drops bits
  }
}

uint64_t read(const uint64_t* words, Operand x, int64_t i) { return words[x.start + i * x.stride]; }

// The second result follows the first.
void threefry(const Instruction& step, uint64_t* words) {
  for (int64_t first = 0; first < step.count; first += kLanes) {
    const int lanes = std::min<int64_t>(kLanes, step.count - first);
    Floats vectors[4];
    for (int k = 0; k < 4; ++k) {
      Words vector = {};
      for (int i = 0; i < lanes; ++i) vector[i] = read(words, step.operands[k], first + i);
      vectors[k] = as<Floats>(vector);
    }
    encrypt(&vectors[0], &vectors[1], &vectors[2], &vectors[3], 1);
    for (int i = 0; i < lanes; ++i) {
      words[step.start + first + i] = as<Words>(vectors[2])[i];
      words[step.start + step.count + first + i] = as<Words>(vectors[3])[i];
    }
  }
}

// The steps of `_erf_inv` in txpr/primitives/smooth.py. Its logarithm may differ from ours in the
// last bits of a double, so this fails where that could round to another float (Ziv's test).
bool erf_inv(const Instruction& step, uint64_t* words) {
  constexpr int kTerms = 9;
  constexpr double kMargin = 0x1p-48;
  for (int64_t i = 0; i < step.count; ++i) {
    const float x = to_float(read(words, step.operands[0], i));
    const double wide = -std::log1p(static_cast<double>(-x * x));
    const float w = wide * (1 - kMargin);
    if (w < static_cast<float>(wide * (1 + kMargin))) return false;
    const bool is_tail = w >= 5;
    const double t = is_tail ? __builtin_sqrtf(w) - 3.0f : w - 2.5f;
    const uint64_t* coefficients = words + step.operands[1].start + (is_tail ? kTerms : 0);
    double ratio = as<double>(coefficients[0]);
    for (int k = 1; k < kTerms; ++k) ratio = ratio * t + as<double>(coefficients[k]);
    words[step.start + i] = as<uint32_t>(static_cast<float>(x * (w == INFINITY ? w : ratio)));
  }
  return true;
}

void elementwise(const Instruction step, uint64_t* words) {
  const uint64_t mask = ~uint64_t{0} >> (64 - step.bits);
  for (int64_t i = 0; i < step.count; ++i) {
    const auto at = [&](int k) { return read(words, step.operands[k], i); };
    words[step.start + i] = compute(step.code, at(0), at(1), at(2)) & mask;
  }
}

}  // namespace

// The first of the `words` is the number of `steps`. Says whether all of them have succeeded.
extern "C" __attribute__((visibility("default"))) int plax_exact(const Instruction* steps,
                                                                 uint64_t* words) {
  for (const Instruction& step : std::span(steps, words[0])) {
    if (step.code == Code::kErfInv) {
      if (!erf_inv(step, words)) return false;
    } else if (step.code == Code::kThreefry) {
      threefry(step, words);
    } else {
      elementwise(step, words);
    }
  }
  return true;
}

}  // namespace plax
