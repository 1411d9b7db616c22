#include "conformance/kernels_rig.hpp"

#include <algorithm>
#include <cstring>

#include "base/units.hpp"
#include "plugin/pages.hpp"
#include "spillway/formats.hpp"

namespace spillway::conformance {
namespace {

constexpr uint64_t buffer_margin_bytes = 256;

template <class To, class From>
Table<To> with_same_bits(const Table<From>& from) {
  static_assert(sizeof(To) == sizeof(From));
  Table<To> to(from.rows, from.columns);
  std::memcpy(to[0], from[0], from.values.size() * sizeof(From));
  return to;
}

}  // namespace

Rig::Rig(KernelSet& kernels, uint64_t most_bytes)
    : kernels_(kernels), arena_(kernels, most_bytes) {}

// A trial that throws may leave work in the queue, which must end before its memory does.
Rig::~Rig() {
  spw_error ignored;
  spw::guard(&ignored, [&] { kernels_.finish(SPW_QUEUE_COMPUTE); });
}

void* Rig::allocate(uint64_t bytes, uint64_t offset) {
  const uint64_t start = arena_.size();
  const uint64_t length = spw::round_up(offset + bytes + buffer_margin_bytes, 256);
  arena_.resize(start + length);
  write(arena_.data() + start, std::vector<uint8_t>(length, poison));
  buffers_.push_back({arena_.data() + start + offset + bytes, bytes});
  return arena_.data() + start + offset;
}

spw_operand Rig::place(spw_operand operand, Layout layout, uint64_t alignment) {
  const uint64_t gap = layout == Layout::dense ? 0 : alignment;
  operand.stride += 3 * gap;
  operand.data = allocate(operand.rows * operand.stride, gap);
  return operand;
}

spw_operand Rig::matrix(uint64_t rows, uint64_t columns, Layout layout) {
  return place(spw::floats(nullptr, rows, columns), layout);
}

spw_operand Rig::matrix(const Matrix& values, Layout layout) {
  if (values.rows == 0) return spw::absent;
  const spw_operand operand = matrix(values.rows, values.columns, layout);
  write(operand, values);
  return operand;
}

spw_operand Rig::packed(uint64_t tokens, uint64_t columns, uint64_t weight_types) {
  return {allocate(kernels_.packed_bytes(tokens, columns, weight_types)), tokens, columns, 0,
          SPW_TYPE_PACKED};
}

spw_operand Rig::weights(int32_t type, uint64_t rows, uint64_t columns) {
  const uint64_t stride = spw::format_info(type).row_bytes(columns);
  const uint64_t bytes = rows * stride;
  if (!kernels_.is_cpu()) return {allocate(bytes), rows, columns, stride, type};
  // On the CPU they end where the backed memory does, as the last tensor of a mapped file may.
  Region& region = weight_regions_.emplace_back(kernels_, bytes + 2 * page_bytes);
  region.resize(spw::round_up(bytes, page_bytes));
  return {region.data() + region.size() - bytes, rows, columns, stride, type};
}

void Rig::copy(int32_t direction, void* destination, const void* source, uint64_t bytes) {
  kernels_.copy(SPW_QUEUE_COMPUTE, make_copy(direction, destination, source, bytes));
  kernels_.finish(SPW_QUEUE_COMPUTE);
}

void Rig::write(const spw_operand& operand, const Matrix& values) {
  std::vector<uint8_t> bytes(operand.rows * operand.stride, poison);
  for (uint64_t row = 0; row < operand.rows; ++row) {
    std::memcpy(&bytes[row * operand.stride], values[row], operand.columns * sizeof(float));
  }
  write(operand.data, bytes);
}

void Rig::write_integers(const spw_operand& operand, const Table<int32_t>& values) {
  write(operand, with_same_bits<float>(values));
}

Matrix Rig::draw(Random& random, const spw_operand& operand, float deviation) {
  Matrix values = random_matrix(random, operand.rows, operand.columns, deviation);
  write(operand, values);
  return values;
}

std::vector<uint8_t> Rig::read(const void* device, uint64_t bytes) {
  std::vector<uint8_t> result(bytes);
  copy(SPW_COPY_TO_HOST, result.data(), device, bytes);
  return result;
}

Matrix Rig::read(const spw_operand& operand) {
  std::vector<uint8_t> bytes = read(operand.data, operand.rows * operand.stride);
  Matrix values(operand.rows, operand.columns);
  for (uint64_t row = 0; row < operand.rows; ++row) {
    std::memcpy(values[row], &bytes[row * operand.stride], operand.columns * sizeof(float));
    std::memset(&bytes[row * operand.stride], poison, operand.columns * sizeof(float));
  }
  expect_same_bytes(fmt::format("the gaps of an output [{}, {}] with stride {}", operand.rows,
                                operand.columns, operand.stride),
                    bytes, std::vector<uint8_t>(bytes.size(), poison));
  return values;
}

Table<int32_t> Rig::read_integers(const spw_operand& operand) {
  return with_same_bits<int32_t>(read(operand));
}

Rig::Run Rig::prepare(std::vector<spw::Operation> operations, uint64_t replay_key,
                      uint64_t spare_bytes) {
  uint64_t bytes = 0;
  for (const spw::Operation& operation : operations) {
    kernels_.check(operation.view());
    bytes = std::max(bytes, kernels_.scratch_bytes(operation.view()));
  }
  bytes += spare_bytes;
  return {std::move(operations), {static_cast<std::byte*>(allocate(bytes)), bytes}, replay_key};
}

void Rig::submit(const Run& run) {
  std::vector<spw_operation> views(run.operations.size());
  std::ranges::transform(run.operations, views.begin(), &spw::Operation::view);
  kernels_.run(views, run.scratch, run.replay_key);
}

void Rig::expect_margins_untouched(const std::string& what) {
  const std::vector<uint8_t> untouched(buffer_margin_bytes, poison);
  for (size_t index = 0; index < buffers_.size(); ++index) {
    expect_same_bytes(fmt::format("{}: the margin after buffer {} of {}, which has {} bytes", what,
                                  index, buffers_.size(), buffers_[index].bytes),
                      read(buffers_[index].end, buffer_margin_bytes), untouched);
  }
}

Matrix Rig::verify(const std::string& what, const spw_operand& out,
                   const Table<Expected>& expected) {
  Matrix got = read(out);
  expect_close(what, got, expected);
  expect_margins_untouched(what);
  return got;
}

std::vector<int32_t> weight_types_of(KernelSet& kernels) {
  std::vector<int32_t> types;
  for (int32_t type = 0; type < 64; ++type) {
    const spw::Operation embed{SPW_EMBED,
                               {spw::floats(nullptr, 1, 256), {nullptr, 1, 1, 8, SPW_TYPE_ADDRESS}},
                               {{"type", static_cast<double>(type)}}};
    spw_error ignored;
    const bool taken = spw::guard(&ignored, [&] { kernels.check(embed.view()); }) == SPW_OK;
    if (spw::LinearFormats::has(type) || (spw::Formats::has(type) && taken)) types.push_back(type);
  }
  return types;
}

uint64_t fresh_replay_key() { return now_ns(); }

}  // namespace spillway::conformance
