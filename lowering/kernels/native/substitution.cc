// The kernel for `triangular_solve`: forward or back substitution, a strip of rows at a time.
//
// A task solves for one panel of columns, which stays in its cache. Nearly all its work is to
// multiply the rows that it has found by a strip of the triangle.
#include "multiply.h"
#include "product.h"

namespace plax {
namespace {

constexpr int64_t kStripRows = 16;

// As `substitution.py` writes it.
struct Triangle {
  int64_t is_lower, has_unit_diagonal;
};

// Solve for the rows `x` of a strip, given its `square` on the diagonal, and the `sums` of the
// terms that earlier strips give. The rows of `x` and `sums` are those of a panel.
void solve_strip(Triangle triangle, const float* square, int64_t rows, int64_t columns,
                 const float* sums, float* x) {
  for (int64_t done = 0; done < rows; ++done) {
    const int64_t row = triangle.is_lower ? done : rows - 1 - done;
    const Range terms{triangle.is_lower ? 0 : row + 1, done};
    const float* factors = square + row * kStripRows;
    for (int64_t column = 0; column < columns; column += kLanes) {
      float* at = x + row * kPanelColumns + column;
      Floats sum = load(sums + row * kPanelColumns + column);
      for (int64_t term = terms.first; term < terms.end(); ++term) {
        sum = multiply_add(splat(factors[term]), load(x + term * kPanelColumns + column), sum);
      }
      const Floats rest = load(at) - sum;
      store(at, triangle.has_unit_diagonal ? rest : rest / factors[row]);
    }
  }
}

}  // namespace

void substitution(Call& call) {
  Plan plan = call.plan();
  const Triangle triangle = plan.record<Triangle>();
  const View a = View::read_from(plan, call), b = View::read_from(plan, call);
  const View result = View::read_from(plan, call);
  const Range all{0, b.rows.size()}, width{0, b.columns.size()};
  const int64_t panels = divide_up(width.count, kPanelColumns), pitch = odd_lines(all.count);
  const int64_t strips = divide_up(all.count, kStripRows);
  const int64_t scratch = Arena::bytes((all.count + kStripRows) * kPanelColumns) +
                          Arena::bytes(kStripRows * pitch) + Arena::bytes(kStripRows * kStripRows);

  call.parallel(b.matrices.size() * panels, scratch, [&](int64_t task, Arena arena) {
    float* x = arena.take((all.count + kStripRows) * kPanelColumns);
    float* sums = x + all.count * kPanelColumns;
    float *beside = arena.take(kStripRows * pitch), *square = arena.take(kStripRows * kStripRows);
    const int64_t matrix = task / panels;
    const Range columns = width.from(task % panels * kPanelColumns, kPanelColumns);
    read_padded(b, block_of(matrix, all, columns), x, kPanelColumns);
    for (int64_t done = 0; done < strips; ++done) {
      const Range rows =
          all.from((triangle.is_lower ? done : strips - 1 - done) * kStripRows, kStripRows);
      const Range known =
          triangle.is_lower ? Range{0, rows.first} : all.from(rows.end(), all.count);
      if (known.count > 0) a.read(block_of(matrix, rows, known), beside, pitch);
      a.read(block_of(matrix, rows, rows), square, kStripRows);
      multiply(rows.count, round_up(columns.count, kLanes), known.count, {beside, pitch, 1},
               {x + known.first * kPanelColumns, kPanelColumns}, {sums, kPanelColumns, false});
      solve_strip(triangle, square, rows.count, columns.count, sums,
                  x + rows.first * kPanelColumns);
    }
    result.write(block_of(matrix, all, columns), x, kPanelColumns);
  });
}

}  // namespace plax

PLAX_KERNEL(substitution)
