// The kernel for `dot_general`.
#include "product.h"

namespace plax {
namespace {

// As in `product.py`.
enum class Method : int64_t { kBlocks, kScaledRows, kInnerProducts, kSmallMatrices };

void compute(Call& call, Method method, const Product& product) {
  switch (method) {
    case Method::kScaledRows:
      return add_scaled_rows(call, product);
    case Method::kInnerProducts:
      return take_inner_products(call, product);
    case Method::kSmallMatrices:
      return multiply_small_matrices(call, product);
    default:
      return multiply_blocks(call, product);
  }
}

// Add up, in their order, the parts of each sum that `product` has left, and write it to `result`.
void add_parts(Call& call, const Product& product, const View& result) {
  constexpr int64_t kTaskElements = 1 << 12;
  const int64_t pitch = product.result.rows.stride(),
                part_stride = product.result.matrices.stride();
  const int64_t height = divide_up(kTaskElements, pitch), bands = divide_up(product.rows, height);
  call.parallel(product.matrices * bands, 0, [&](int64_t task, Arena) {
    const int64_t matrix = task / bands;
    const Range rows = Range{0, product.rows}.from(task % bands * height, height);
    float* sums = product.result.address(block_of(matrix * product.parts, rows, {}));
    for (float* at = sums; at < sums + rows.count * pitch; at += kLanes) {
      Floats sum = load(at);
      for (int64_t part = 1; part < product.parts; ++part) sum += load(at + part * part_stride);
      store(at, sum);
    }
    result.write(block_of(matrix, rows, {0, product.columns}), sums, pitch);
  });
}

}  // namespace

void product(Call& call) {
  Plan plan = call.plan();
  const auto method = static_cast<Method>(plan.number());
  const int64_t parts = plan.number(), pitch = plan.number();
  const View left = View::read_from(plan, call), right = View::read_from(plan, call);
  const View result = View::read_from(plan, call);
  const int64_t matrices = result.matrices.size(), rows = result.rows.size();
  const int64_t columns = result.columns.size(), depth = left.columns.size();
  Product whole{left, right, result, matrices, rows, columns, depth, parts};
  if (parts == 1) return compute(call, method, whole);

  const Factor axes[] = {{whole.layers(), rows * pitch}, {rows, pitch}, {columns, 1}};
  whole.result = {Element::kWord, call.workspace(), 0,
                  {{axes, 1}},    {{axes + 1, 1}},  {{axes + 2, 1}}};
  compute(call, method, whole);
  add_parts(call, whole, result);
}

}  // namespace plax

PLAX_KERNEL(product)
