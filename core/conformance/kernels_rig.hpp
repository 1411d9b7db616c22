// Device memory for one trial. All of it starts as poison, and each buffer has a margin after it.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "conformance/kernels_samples.hpp"
#include "plugin/kernel_set.hpp"
#include "spillway/operations.hpp"

namespace spillway::conformance {

inline constexpr uint8_t poison = 0xff;  // NaN in every float format

enum class Layout { dense, awkward /* aligned only to the element, with gaps between rows */ };
inline const char* name_of(Layout layout) {
  return layout == Layout::dense ? "dense" : "unaligned, strided";
}

class Rig {
 public:
  struct Run {
    std::vector<spw::Operation> operations;
    std::span<std::byte> scratch;
    uint64_t replay_key = 0;
  };

  explicit Rig(KernelSet& kernels, uint64_t most_bytes = 2 * GiB);
  ~Rig();

  // `offset` bytes past a multiple of 256.
  void* allocate(uint64_t bytes, uint64_t offset = 0);
  // Gives memory to a dense operand, whose rows must start at multiples of `alignment`.
  spw_operand place(spw_operand operand, Layout layout = Layout::dense, uint64_t alignment = 4);
  spw_operand matrix(uint64_t rows, uint64_t columns, Layout layout = Layout::dense);
  // One that holds `values`, or an absent operand if they have no rows.
  spw_operand matrix(const Matrix& values, Layout layout = Layout::dense);
  spw_operand packed(uint64_t tokens, uint64_t columns, uint64_t weight_types);
  spw_operand weights(int32_t type, uint64_t rows, uint64_t columns);

  // These copy in the compute queue and wait.
  void copy(int32_t direction, void* destination, const void* source, uint64_t bytes);
  template <class Element>
  void write(void* device, const std::vector<Element>& values) {
    copy(SPW_COPY_TO_DEVICE, device, values.data(), values.size() * sizeof(Element));
  }
  void write(const spw_operand& operand, const Matrix& values);
  void write_integers(const spw_operand& operand, const Table<int32_t>& values);
  // Writes random values, and returns them.
  Matrix draw(Random& random, const spw_operand& operand, float deviation = 1);
  std::vector<uint8_t> read(const void* device, uint64_t bytes);
  // Also fails if a gap between the rows was written.
  Matrix read(const spw_operand& operand);
  Table<int32_t> read_integers(const spw_operand& operand);

  // Checks the operations, and gives them the least scratch that they ask for, plus `spare_bytes`.
  Run prepare(std::vector<spw::Operation> operations, uint64_t replay_key = 0,
              uint64_t spare_bytes = 0);
  void submit(const Run& run);
  void run(std::vector<spw::Operation> operations) { submit(prepare(std::move(operations))); }

  void expect_margins_untouched(const std::string& what);
  // Holds an output against the reference and checks the margins. Returns the output.
  Matrix verify(const std::string& what, const spw_operand& out, const Table<Expected>& expected);

 private:
  struct Buffer {
    std::byte* end;
    uint64_t bytes;
  };

  KernelSet& kernels_;
  Region arena_;
  std::list<Region> weight_regions_;
  std::vector<Buffer> buffers_;
};

// The linear formats, which every kernel set must have, and the others that this one takes.
std::vector<int32_t> weight_types_of(KernelSet& kernels);

// One that this process has not used before.
uint64_t fresh_replay_key();

}  // namespace spillway::conformance
