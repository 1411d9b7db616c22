// An NVMe controller made of a thread, with files for its blocks. It is strict: a driver that
// breaks the protocol gets a warning in the log, and the controller stops.
#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "driver/device.hpp"
#include "driver/protocol.hpp"
#include "spillway/file.hpp"

namespace spw::nvme {

enum class Fault {
  none,
  error,    // a read ends with status 0x281
  silence,  // a read is not answered, and its data lands during the next reset
  crash,    // the controller stops, and says so in its status
  hang,     // silence, and no reset ends
  vanish,   // the device leaves the bus
};

struct Traits {
  uint64_t block_bytes = 0;
  uint64_t metadata_bytes = 0;
  uint64_t transfer_bytes = 0;
  uint64_t doorbell_stride = 0;
  uint64_t largest_queue = 0;
  uint64_t ready_delay_ms = 0;
  Fault fault = Fault::none;
  uint64_t fault_block = 0;  // struck by reads that cover it,
  uint64_t fault_skips = 0;  // after so many that succeed,
  uint64_t fault_count = 0;  // so many times
};

class SoftwareController final : public Device {
 public:
  static constexpr std::string_view serial = "SIMULATED";
  // Past block 2^32, so that both halves of a block number count.
  static constexpr uint64_t capacity_bytes = uint64_t{1} << 50;

  SoftwareController(Host host, const Traits& traits);

  // Shows the file from a byte of the drive on. All other blocks are zeros.
  void place(File file, uint64_t drive_offset);

  std::string name() const override { return "the simulated drive"; }
  uint32_t read(uint32_t offset) override;
  void write(uint32_t offset, uint32_t value) override;
  std::span<std::byte> bar() override { return bar_.range(); }
  int32_t bar_memory() const override { return SPW_MEMORY_HOST; }
  std::vector<BusRun> map(std::span<std::byte> pages) override;
  void unmap(const BusRun& first) noexcept override;
  void start_dma() override;
  void stop_dma() noexcept override;

 private:
  // A submission queue and the completion queue with its id.
  struct Queue {
    uint64_t commands = 0;
    uint64_t completions = 0;
    uint32_t command_entries = 0;
    uint32_t completion_entries = 0;
    uint32_t head = 0;
    uint32_t tail = 0;
    uint32_t phase = 1;
  };

  bool step();
  void hang_because(const char* mistake);
  void follow_configuration();
  bool serve(uint32_t queue_id);
  void complete(uint32_t queue_id, const Command& command, uint32_t status);
  uint32_t administer(const Command& command);
  void describe(const Command& command);
  // The status, or nothing for a read that is not answered.
  std::optional<uint32_t> execute(const Command& command);
  bool strikes(uint64_t first_block, uint64_t blocks);
  uint32_t transfer(const Command& command);
  void fill(std::span<std::byte> out, uint64_t drive_offset) const;
  std::vector<std::span<std::byte>> follow_pointers(const Command& command, uint64_t bytes) const;
  std::byte* translate(uint64_t bus_address, uint64_t bytes) const;
  uint32_t* doorbell(uint32_t index) const;

  Host host_;
  Traits traits_;
  Mapping bar_;
  std::mutex mutex_;
  std::map<uint32_t, uint32_t> registers_;
  uint64_t configured_ns_ = 0;
  std::map<uint64_t, std::span<std::byte>> iommu_;
  uint64_t next_bus_address_ = uint64_t{1} << 40;
  std::map<uint64_t, File> files_;
  Queue queues_[2];
  std::vector<Command> unanswered_;
  bool file_has_failed_ = false;
  bool hung_ = false;
  bool mastering_ = false;
  std::jthread thread_;  // last, so that it stops first
};

}  // namespace spw::nvme
