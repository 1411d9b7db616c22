// Operations that pick rows: embed and select.
#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "conformance/kernels_suite.hpp"

namespace spillway::conformance {
namespace {

void embeds_rows(KernelSet& kernels, int32_t type, uint64_t tokens, uint64_t columns) {
  const spw::FormatInfo format = spw::format_info(type);
  Random random(tokens);
  const Weights weights = random_weights(random, type, 11, columns);
  float peak = 0;
  for (const float value : weights.decoded.values) peak = std::max(peak, std::abs(value));
  Rig rig(kernels);
  const spw_operand table = rig.weights(type, 11, columns);
  rig.write(table.data, weights.bytes);
  std::vector<const void*> addresses;
  Table<Expected> expected(tokens, columns);
  for (uint64_t token = 0; token < tokens; ++token) {
    const uint64_t row = (10 + 3 * token) % 11;
    addresses.push_back(static_cast<const uint8_t*>(table.data) + row * table.stride);
    for (uint64_t i = 0; i < columns; ++i) {
      // A fused multiply-add may round a quantised weight differently.
      expected[token][i] = {weights.decoded[row][i],
                            format.block_weights > 1 ? 2 * f32_step * peak : 0};
    }
  }
  const spw_operand rows{rig.allocate(tokens * 8), tokens, 1, 8, SPW_TYPE_ADDRESS};
  rig.write(rows.data, addresses);
  const spw_operand out = rig.matrix(tokens, columns, tokens > 1 ? Layout::awkward : Layout::dense);
  rig.run({{SPW_EMBED, {out, rows}, {{"type", static_cast<double>(type)}}}});
  const std::string what = fmt::format("embed of {} [{}, {}]", format.name, tokens, columns);
  rig.verify(what, out, expected);
}

spw::Operation selection(Rig& rig, const spw_operand& in, const std::vector<int32_t>& indices,
                         Layout layout) {
  const spw_operand list = spw::integers(rig.allocate(indices.size() * 4), indices.size());
  rig.write(list.data, indices);
  return {SPW_SELECT, {rig.matrix(indices.size(), in.columns, layout), in, list}, {}};
}

}  // namespace

void add_row_cases(KernelSuite& suite) {
  suite.add("EmbedsEveryFormat", [](KernelSet& kernels) {
    for (const int32_t type : weight_types_of(kernels)) {
      const uint64_t block = spw::format_info(type).block_weights;
      embeds_rows(kernels, type, 1, 8192);
      embeds_rows(kernels, type, 33, block > 1 ? 3 * block : 173);
    }
  });

  suite.add("SelectsRows", [](KernelSet& kernels) {
    for (const Layout layout : {Layout::dense, Layout::awkward}) {
      for (const uint64_t columns : {1, 173, 8192}) {
        Random random(columns);
        Rig rig(kernels);
        const Matrix values = random_matrix(random, 9, columns);
        const spw_operand in = rig.matrix(values, layout);
        const std::vector<int32_t> indices{8, 0, 3, 3, 7};
        Matrix expected(indices.size(), columns);
        for (size_t i = 0; i < indices.size(); ++i) {
          std::copy_n(values[indices[i]], columns, expected[i]);
        }
        const spw::Operation select = selection(rig, in, indices, layout);
        rig.run({select});
        const std::string what = fmt::format("select of {} columns, stride {}", columns, in.stride);
        expect_same_bits(what, rig.read(select.operands[SPW_SELECT_OUT]), expected);
        rig.expect_margins_untouched(what);
      }
    }
  });

  suite.add("ScattersRows", [](KernelSet& kernels) {
    for (const Layout layout : {Layout::dense, Layout::awkward}) {
      for (const uint64_t columns : {1, 173, 8192}) {
        Random random(columns);
        Rig rig(kernels);
        const std::vector<int32_t> indices{8, 0, 3, 7};
        const Matrix values = random_matrix(random, indices.size(), columns);
        Matrix expected = random_matrix(random, 9, columns);
        const spw_operand out = rig.matrix(expected, layout);
        const spw_operand list = spw::integers(rig.allocate(indices.size() * 4), indices.size());
        rig.write(list.data, indices);
        rig.run({{SPW_SCATTER, {out, rig.matrix(values, layout), list}, {}}});
        for (size_t i = 0; i < indices.size(); ++i) {
          std::copy_n(values[i], columns, expected[indices[i]]);
        }
        const std::string what =
            fmt::format("scatter of {} columns, stride {}", columns, out.stride);
        expect_same_bits(what, rig.read(out), expected);
        rig.expect_margins_untouched(what);
      }
    }
  });
  suite.cases.back().optional = true;

  // One matrix has three rows, the last of them past 2^31 bytes. It is an output and then an input.
  // Only those rows are touched, so on the CPU the rest costs nothing.
  suite.add("ReachesPastTwoGibibytes", [](KernelSet& kernels) {
    constexpr uint64_t columns = 256;
    constexpr uint64_t stride = GiB + 4 * KiB;
    Region region(kernels, 3 * stride);
    region.resize(2 * stride + columns * sizeof(float));
    const spw_operand wide{region.data(), 3, columns, stride, SPW_TYPE_F32};
    Rig rig(kernels);
    Random random(4);
    const Matrix values = random_matrix(random, 3, columns);
    const spw_operand in = rig.matrix(values);
    Matrix identity(columns, columns);
    for (uint64_t i = 0; i < columns; ++i) identity[i][i] = 1;
    const spw_operand weights = rig.weights(SPW_TYPE_F32, columns, columns);
    rig.write(weights, identity);

    const spw_attribute types{"weight_types", 1 << SPW_TYPE_F32};
    const spw_operand packed = rig.packed(3, columns, 1 << SPW_TYPE_F32);
    const spw_operand again = rig.matrix(3, columns);
    const spw::Operation select = selection(rig, wide, {0, 1, 2}, Layout::dense);
    rig.run({{SPW_PACK, {packed, in}, {types}},
             {SPW_PROJECT, {wide, packed, weights}, {types}},
             select,
             {SPW_PACK, {packed, wide}, {types}},
             {SPW_PROJECT, {again, packed, weights}, {types}}});
    Matrix copied(3, columns);
    kernels.copy(SPW_QUEUE_COMPUTE, make_copy(SPW_COPY_TO_HOST, copied[0], wide.data, in.stride, 3,
                                              in.stride, stride));
    kernels.finish(SPW_QUEUE_COMPUTE);
    expect_same_bits("rows 1 GiB apart, projected and copied", copied, values);
    expect_same_bits("rows 1 GiB apart, selected", rig.read(select.operands[0]), values);
    expect_same_bits("rows 1 GiB apart, packed", rig.read(again), values);
  });
}

}  // namespace spillway::conformance
