// The parts of NVM Express 1.4 that the driver uses. Numbers in brackets are its sections.
#pragma once

#include <cstdint>

namespace spw::nvme {

inline constexpr uint64_t memory_page_bytes = 4096;

// Offsets in BAR0 [3.1].
enum Register : uint32_t {
  capabilities = 0x00,
  interrupt_mask_set = 0x0c,
  configuration = 0x14,
  controller_status = 0x1c,
  admin_queue_sizes = 0x24,
  admin_submission_base = 0x28,
  admin_completion_base = 0x30,
  first_doorbell = 0x1000,
};

// [3.1.1]
struct Capabilities {
  uint64_t bits = 0;
  uint32_t largest_queue() const { return (bits & 0xffff) + 1; }
  uint64_t ready_timeout_ms() const { return (bits >> 24 & 0xff) * 500; }
  uint32_t doorbell_stride() const { return 4U << (bits >> 32 & 0xf); }
  bool has_nvm_commands() const { return (bits >> 37 & 1) != 0; }
  uint64_t smallest_page_bytes() const { return memory_page_bytes << (bits >> 48 & 0xf); }
};

// Bits of `configuration` [3.1.5].
inline constexpr uint32_t enable = 1;
inline constexpr uint32_t normal_shutdown = 1 << 14;
inline constexpr uint32_t standard_entry_sizes = 6 << 16 | 4 << 20;

// Bits of `controller_status` [3.1.6]. A device that is gone reads as all ones.
inline constexpr uint32_t ready = 1;
inline constexpr uint32_t fatal = 2;
inline constexpr uint32_t shutdown_state = 3 << 2;
inline constexpr uint32_t shutdown_complete = 2 << 2;
inline constexpr uint32_t gone = 0xffff'ffff;

// [5]
enum AdminOpcode : uint8_t {
  delete_submission_queue = 0x00,
  create_submission_queue = 0x01,
  delete_completion_queue = 0x04,
  create_completion_queue = 0x05,
  identify = 0x06,
  set_features = 0x09,
};

// The only I/O command that the driver knows [6.9].
inline constexpr uint8_t read_opcode = 0x02;

// [4.2]
struct Command {
  uint8_t opcode = 0;
  uint8_t flags = 0;
  uint16_t id = 0;
  uint32_t namespace_id = 0;
  uint64_t unused[2] = {};
  uint64_t prp1 = 0;
  uint64_t prp2 = 0;
  uint32_t dword10 = 0;
  uint32_t dword11 = 0;
  uint32_t dword12 = 0;
  uint32_t dword13_to_15[3] = {};
};
static_assert(sizeof(Command) == 64);

// [4.6]
struct Completion {
  uint32_t unused[3];
  uint32_t outcome;  // the command's id, then the phase bit, then 15 bits of status
};
static_assert(sizeof(Completion) == 16);

inline constexpr uint32_t status_code = 0x7ff;
inline constexpr uint32_t do_not_retry = 1 << 14;

}  // namespace spw::nvme
