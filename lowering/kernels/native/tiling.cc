#include "tiling.h"

#include <cstring>

namespace plax {

Total Total::read_from(Plan& plan, const Call& call) {
  const View view = View::read_from(plan, call);
  const auto combiner = static_cast<Combiner>(plan.number());
  const int64_t parts = plan.number(), offset = plan.number();
  return {view, combiner, parts,
          parts > 1 ? static_cast<float*>(call.workspace()) + offset : nullptr};
}

void Total::contribute(int64_t part, const Block& block, const float* from, int64_t pitch) const {
  if (parts == 1) return view.write(block, from, pitch);
  const int64_t rows = view.rows.size(), columns = view.columns.size();
  float* to =
      workspace + ((block.matrix * parts + part) * rows + block.row) * columns + block.column;
  for (int64_t row = 0; row < block.rows; ++row) {
    std::memcpy(to + row * columns, from + row * pitch, sizeof(float) * block.columns);
  }
}

void Total::finish(Call& call) const {
  if (parts == 1) return;
  constexpr int64_t kBlockLanes = 2048, kTaskLanes = 1 << 16;
  const int64_t rows = view.rows.size(), columns = view.columns.size();
  // Blocks of whole rows, or of part of one, so that each lies together in the workspace.
  Tiling blocks{};
  blocks.matrices = view.matrices.size(), blocks.rows = rows, blocks.columns = columns;
  blocks.piece_rows = std::max<int64_t>(1, kBlockLanes / columns),
  blocks.piece_columns = kBlockLanes;
  const int64_t count = blocks.pieces();
  const int64_t per_task = divide_up(kTaskLanes, parts * std::min(kBlockLanes, rows * columns));
  call.parallel(
      divide_up(count, per_task), Arena::bytes(kBlockLanes), [&](int64_t task, Arena arena) {
        float* combined = arena.take(kBlockLanes);
        for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i) {
          const Block block = blocks.piece(i);
          const float* first =
              workspace + (block.matrix * parts * rows + block.row) * columns + block.column;
          reduce_columns(combiner, {first, parts, block.rows * block.columns, rows * columns},
                         combined, false);
          view.write(block, combined, block.columns);
        }
      });
}

}  // namespace plax
