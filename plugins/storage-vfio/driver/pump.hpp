// Turns requests into read commands and keeps the drive's queue full. The same code runs on the CPU
// and in a CUDA kernel, and it only ever writes to the BAR.
#pragma once

#include "driver/queue_pair.hpp"

namespace spw::nvme {

inline constexpr uint32_t list_entries = memory_page_bytes / sizeof(uint64_t);
// So that a PRP list fits in its one page, and never chains [4.3].
inline constexpr uint64_t most_command_bytes = list_entries * memory_page_bytes;
inline constexpr uint32_t most_requests = 512;

// One command's worth of blocks, for memory that starts at a page and is contiguous on the bus.
struct Request {
  uint64_t first_block;
  uint64_t bus_address;
  uint32_t bytes;
  uint32_t id;
};

// Two rings between the reader and the pump. The counters only grow, and wrap.
struct Mailbox {
  alignas(64) uint32_t posted;
  uint32_t halt;
  alignas(64) uint32_t reported;
  Request requests[most_requests];
  QueuePair::Outcome results[most_requests];  // with the request's id
};

struct PrpList {
  uint64_t pages[list_entries];
};

struct Pump {
  QueuePair queue;
  Mailbox* mailbox = nullptr;
  PrpList* lists = nullptr;  // one for each command id
  uint32_t namespace_id = 0;
  uint32_t block_bytes = 0;
  uint64_t list_bus_addresses[most_queue_entries] = {};

  uint32_t taken = 0;
  uint32_t reported = 0;
  uint64_t busy_ids = 0;
  uint32_t request_ids[most_queue_entries] = {};

  // Never waits. Returns whether commands are outstanding.
  SPW_ANYWHERE bool step() {
    report_completions();
    issue_requests();
    return busy_ids != 0;
  }

 private:
  SPW_ANYWHERE void report_completions() {
    uint32_t popped = 0;
    for (QueuePair::Outcome outcome{}; popped < queue.entries && queue.pop(outcome); ++popped) {
      if (outcome.id >= most_queue_entries || (busy_ids >> outcome.id & 1) == 0) continue;
      busy_ids &= ~(uint64_t{1} << outcome.id);
      mailbox->results[reported++ % most_requests] = {request_ids[outcome.id], outcome.status};
    }
    if (popped == 0) return;
    queue.ring_completions();
    publish(&mailbox->reported, reported);
  }

  SPW_ANYWHERE void issue_requests() {
    const uint32_t posted = acquire(&mailbox->posted);
    const uint32_t taken_before = taken;
    for (uint32_t id = 0; id + 1 < queue.entries && taken != posted; ++id) {
      if ((busy_ids >> id & 1) != 0) continue;
      // Volatile, so that a GPU does not serve an earlier lap of the ring from its cache.
      const volatile Request& next = mailbox->requests[taken++ % most_requests];
      const Request request{next.first_block, next.bus_address, next.bytes, next.id};
      busy_ids |= uint64_t{1} << id;
      request_ids[id] = request.id;
      queue.push(read_command(id, request));
    }
    if (taken != taken_before) queue.ring_commands();
  }

  SPW_ANYWHERE Command read_command(uint32_t id, const Request& request) {
    Command command;
    command.opcode = read_opcode;
    command.id = static_cast<uint16_t>(id);
    command.namespace_id = namespace_id;
    command.dword10 = static_cast<uint32_t>(request.first_block);
    command.dword11 = static_cast<uint32_t>(request.first_block >> 32);
    command.dword12 = request.bytes / block_bytes - 1;

    // The second pointer is the second page or, for more than two, a list of all but the first.
    const uint64_t more_pages = (request.bytes - 1) / memory_page_bytes;
    command.prp1 = request.bus_address;
    if (more_pages == 1) command.prp2 = request.bus_address + memory_page_bytes;
    if (more_pages > 1) {
      command.prp2 = list_bus_addresses[id];
      for (uint64_t page = 0; page < more_pages; ++page) {
        lists[id].pages[page] = request.bus_address + (page + 1) * memory_page_bytes;
      }
    }
    return command;
  }
};

// All that the driver shares with the drive and the GPU: one DMA mapping.
struct Arena {
  struct Queues {
    alignas(memory_page_bytes) Command commands[most_queue_entries];
    alignas(memory_page_bytes) Completion completions[most_queue_entries];
  };

  Queues admin;
  Queues io;
  alignas(memory_page_bytes) unsigned char identity[memory_page_bytes];
  PrpList lists[most_queue_entries];
  Mailbox mailbox;
  Pump pump;
};

}  // namespace spw::nvme
