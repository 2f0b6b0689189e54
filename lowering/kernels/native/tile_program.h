// The plan of a `tiles` kernel, as tiles/planner.py writes it.
#pragma once

#include <cstdint>
#include <span>

#include "call.h"
#include "reduce.h"
#include "steps.h"
#include "strip_products.h"
#include "tiling.h"
#include "view.h"

namespace plax::tiled {

// The enumeration and the limit are as in tiles/nodes.py.

// What a value has an element for.
enum class Extent : int64_t { kScalar, kColumn, kRow, kElement, kBand };
constexpr int kMaxTransfers = 256;

struct Place {
  int64_t offset;
  Indexing indexing;
};
struct Constant {
  int64_t slot, bits;
};
struct RowReduction {
  Combiner combiner;
  int64_t from, to;
};
struct Spread {
  int64_t from, to;
};

// An operand that is read into a slot, or a result that is written from one.
struct Transfer {
  int64_t slot;
  Extent extent;
  View view;

  static Transfer read_from(Plan& plan, const Call& call) {
    return {plan.number(), static_cast<Extent>(plan.number()), View::read_from(plan, call)};
  }
};

// A reduction of the tile in `slot`: down the columns of each matrix or band, or of all elements.
struct Accumulation {
  int64_t slot;
  Extent extent;
  int64_t offset;
  Total total;

  static Accumulation read_from(Plan& plan, const Call& call) {
    return {plan.number(), static_cast<Extent>(plan.number()), plan.number(),
            Total::read_from(plan, call)};
  }
};

template <class Entry>
class Table {
 public:
  Table(Plan& plan, const Call& call) : count_(plan.number()) {
    for (int64_t i = 0; i < count_; ++i) entries_[i] = Entry::read_from(plan, call);
  }
  const Entry* begin() const { return entries_; }
  const Entry* end() const { return entries_ + count_; }
  bool empty() const { return count_ == 0; }

 private:
  int64_t count_;
  union {  // which leaves the rest unconstructed
    Entry entries_[kMaxTransfers];
  };
};

// The members are read from the plan in the order in which they are declared.
struct Program {
  Program(Plan plan, const Call& call)
      : tiling(plan.record<Tiling>()),
        scratch_lanes(plan.number()),
        places(plan.list<Place>()),
        constants(plan.list<Constant>()),
        strip_slots(plan.list<int64_t>()),
        reads(plan, call),
        writes(plan, call),
        accumulations(plan, call),
        products(plan, call),
        mask_reads(plan, call),
        mask_stage(plan.list<int64_t>()),
        mask_slot(plan.number()),
        bound_slot(plan.number()),
        stages(plan) {}

  const Tiling& tiling;
  int64_t scratch_lanes;
  std::span<const Place> places;
  std::span<const Constant> constants;
  std::span<const int64_t> strip_slots;
  Table<Transfer> reads, writes;
  Table<Accumulation> accumulations;
  Table<StripProduct> products;
  // A program for a mask, if columns in which that is clear add nothing to any result.
  Table<Transfer> mask_reads;
  std::span<const int64_t> mask_stage;
  // Where it leaves the mask, and where it reads a bound on the scores, if it does. Otherwise -1.
  int64_t mask_slot, bound_slot;
  Plan stages;

  bool has_mask() const { return mask_slot >= 0; }
  int64_t scratch_bytes() const {
    return Arena::bytes<Slot>(places.size()) + Arena::bytes(scratch_lanes) +
           Arena::bytes(has_mask() ? tiling.columns : 0);
  }
};

}  // namespace plax::tiled
