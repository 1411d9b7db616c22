#include "simulated/software_controller.hpp"

#include <fmt/core.h>

#include <atomic>
#include <bit>
#include <cstring>

namespace spw::nvme {

namespace {

constexpr uint32_t unrecovered_read_error = 0x281;
constexpr uint64_t ready_timeout_units = 2;  // of 500 ms

void expect(bool holds, const char* otherwise) {
  if (!holds) throw Failure(SPW_FAILED, std::string("the driver ") + otherwise);
}

uint64_t first_block_of(const Command& command) {
  return uint64_t{command.dword11} << 32 | command.dword10;
}

uint64_t blocks_of(const Command& command) { return (command.dword12 & 0xffff) + 1; }

}  // namespace

SoftwareController::SoftwareController(Host host, const Traits& traits)
    : host_(host),
      traits_(traits),
      bar_(Mapping::anonymous(first_doorbell + 4 * traits.doorbell_stride)) {
  registers_[capabilities] = (traits.largest_queue - 1) | 1 << 16 | ready_timeout_units << 24;
  registers_[capabilities + 4] = std::countr_zero(traits.doorbell_stride / 4) | 1 << 5;
  // As a driver leaves it that was killed while enabling it.
  write(configuration, standard_entry_sizes | enable);
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (!step()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  });
}

void SoftwareController::place(File file, uint64_t drive_offset) {
  const std::lock_guard lock(mutex_);
  files_.emplace(drive_offset, std::move(file));
}

uint32_t SoftwareController::read(uint32_t offset) {
  const std::lock_guard lock(mutex_);
  return registers_[controller_status] == gone ? gone : registers_[offset];
}

void SoftwareController::write(uint32_t offset, uint32_t value) {
  const std::lock_guard lock(mutex_);
  if (offset == configuration && (registers_[offset] & ~value & enable) != 0 &&
      registers_[controller_status] == 0) {
    hang_because("disabled it before it was ready");
  }
  registers_[offset] = value;
  if (offset == configuration) configured_ns_ = host_.now_ns();
}

std::vector<BusRun> SoftwareController::map(std::span<std::byte> pages) {
  const std::lock_guard lock(mutex_);
  const uint64_t start = next_bus_address_;
  next_bus_address_ += pages.size() + page_bytes;
  iommu_[start] = pages;
  return {{pages.data(), pages.size(), start}};
}

void SoftwareController::unmap(const BusRun& first) noexcept {
  const std::lock_guard lock(mutex_);
  iommu_.erase(first.bus_address);
}

void SoftwareController::start_dma() {
  const std::lock_guard lock(mutex_);
  if ((registers_[configuration] & enable) != 0 || registers_[controller_status] != 0) {
    hang_because("let it reach memory before resetting it");
  }
  mastering_ = true;
}

void SoftwareController::stop_dma() noexcept {
  const std::lock_guard lock(mutex_);
  mastering_ = false;
}

bool SoftwareController::step() {
  const std::lock_guard lock(mutex_);
  if (hung_ || registers_[controller_status] == gone) return false;
  try {
    follow_configuration();
    return mastering_ && registers_[controller_status] == ready && (serve(0) || serve(1));
  } catch (const Failure& failure) {
    host_.log(SPW_LOG_WARNING, fmt::format("The simulated drive stops: {}", failure.what()));
    registers_[controller_status] |= fatal;
    return false;
  }
}

void SoftwareController::hang_because(const char* mistake) {
  host_.log(SPW_LOG_WARNING, fmt::format("The simulated drive stops: the driver {}", mistake));
  hung_ = true;
}

void SoftwareController::follow_configuration() {
  if (host_.now_ns() - configured_ns_ < traits_.ready_delay_ms * 1'000'000) return;
  const uint32_t wanted = registers_[configuration];
  uint32_t& status = registers_[controller_status];
  if ((wanted & enable) == 0) {
    for (const Command& late : std::exchange(unanswered_, {})) {
      if (mastering_) transfer(late);
    }
    queues_[0] = queues_[1] = {};
    for (uint32_t index = 0; index < 4; ++index) std::atomic_ref(*doorbell(index)).store(0);
    status = 0;
  } else if (status == 0) {
    expect((wanted & ~normal_shutdown) == (standard_entry_sizes | enable), "misconfigured it");
    const auto address = [&](uint32_t at) {
      return uint64_t{registers_[at + 4]} << 32 | registers_[at];
    };
    const uint32_t sizes = registers_[admin_queue_sizes];
    queues_[0] = {address(admin_submission_base), address(admin_completion_base),
                  (sizes & 0xfff) + 1, (sizes >> 16 & 0xfff) + 1};
    status = ready;
  } else if ((wanted & normal_shutdown) != 0 && (status & shutdown_state) == 0) {
    status |= shutdown_complete;
    expect(queues_[1].completion_entries == 0, "shut down before deleting its queues");
    host_.log(SPW_LOG_DEBUG, "The simulated drive was shut down in order.");
  }
}

// Takes up to two commands and answers the later one first, as a drive may.
bool SoftwareController::serve(uint32_t queue_id) {
  Queue& queue = queues_[queue_id];
  if (queue.command_entries == 0) return false;
  const uint32_t tail = std::atomic_ref(*doorbell(2 * queue_id)).load();
  const uint32_t head = std::atomic_ref(*doorbell(2 * queue_id + 1)).load();
  expect(tail < queue.command_entries && head < queue.completion_entries, "rang past a queue");
  const uint32_t room =
      (head + queue.completion_entries - queue.tail - 1) % queue.completion_entries;

  std::vector<Command> taken;
  for (; queue.head != tail && taken.size() < std::min(room, 2U);
       queue.head = (queue.head + 1) % queue.command_entries) {
    const uint64_t address = queue.commands + queue.head * sizeof(Command);
    std::memcpy(&taken.emplace_back(), translate(address, sizeof(Command)), sizeof(Command));
  }
  std::ranges::reverse(taken);
  for (const Command& command : taken) {
    const auto status = queue_id == 0 ? administer(command) : execute(command);
    if (status) complete(queue_id, command, *status);
  }
  return !taken.empty();
}

void SoftwareController::complete(uint32_t queue_id, const Command& command, uint32_t status) {
  Queue& queue = queues_[queue_id];
  auto& entry = *reinterpret_cast<Completion*>(
      translate(queue.completions + queue.tail * sizeof(Completion), sizeof(Completion)));
  entry.unused[2] = queue_id << 16 | queue.head;
  std::atomic_ref(entry.outcome).store(status << 17 | queue.phase << 16 | command.id);
  queue.tail = (queue.tail + 1) % queue.completion_entries;
  if (queue.tail == 0) queue.phase ^= 1;
}

uint32_t SoftwareController::administer(const Command& command) {
  Queue& io = queues_[1];
  const auto new_entries = [&] {
    const uint32_t entries = (command.dword10 >> 16) + 1;
    expect((command.dword10 & 0xffff) == 1 && entries >= 2 && entries <= traits_.largest_queue &&
               (command.dword11 & 1) != 0 && command.prp1 % page_bytes == 0,
           "asked for a queue that is not on offer");
    return entries;
  };
  switch (command.opcode) {
    case identify:
      describe(command);
      break;
    case set_features:
      break;
    case create_completion_queue:
      io = {.completions = command.prp1, .completion_entries = new_entries()};
      break;
    case create_submission_queue:
      expect(io.completion_entries != 0 && command.dword11 >> 16 == 1, "has no completion queue");
      io.commands = command.prp1;
      io.command_entries = new_entries();
      break;
    case delete_submission_queue:
      io.command_entries = 0;
      break;
    case delete_completion_queue:
      expect(io.command_entries == 0, "deleted a completion queue that is in use");
      io = {};
      break;
    default:
      expect(false, "sent an admin command that it has no use for");
  }
  return 0;
}

void SoftwareController::describe(const Command& command) {
  std::byte* page = translate(command.prp1, page_bytes);
  std::memset(page, 0, page_bytes);
  const auto put = [&](size_t at, auto value) { std::memcpy(page + at, &value, sizeof value); };
  if (command.dword10 == 1) {
    std::memcpy(page + 4, fmt::format("{:20}{:40}", serial, "a software controller").data(), 60);
    put(77, static_cast<uint8_t>(std::countr_zero(traits_.transfer_bytes / page_bytes)));
    put(516, uint32_t{1});
    return;
  }
  // The second of two formats is in use.
  put(0, capacity_bytes / traits_.block_bytes);
  put(25, uint8_t{1});
  put(26, uint8_t{1});
  put(128, uint32_t{10 << 16});
  put(132,
      static_cast<uint32_t>(std::countr_zero(traits_.block_bytes) << 16 | traits_.metadata_bytes));
}

std::optional<uint32_t> SoftwareController::execute(const Command& command) {
  expect(command.opcode == read_opcode, "sent a command other than a read");
  expect(command.namespace_id == 1, "named another namespace");
  expect(blocks_of(command) * traits_.block_bytes <= traits_.transfer_bytes, "read too much");
  switch (strikes(first_block_of(command), blocks_of(command)) ? traits_.fault : Fault::none) {
    case Fault::none:
      return transfer(command);
    case Fault::error:
      return unrecovered_read_error;
    case Fault::silence:
      unanswered_.push_back(command);
      break;
    case Fault::crash:
      registers_[controller_status] |= fatal;
      break;
    case Fault::hang:
      hung_ = true;
      break;
    case Fault::vanish:
      registers_[controller_status] = gone;
      break;
  }
  return std::nullopt;
}

bool SoftwareController::strikes(uint64_t first_block, uint64_t blocks) {
  if (traits_.fault_block - first_block >= blocks || traits_.fault_count == 0) return false;
  const bool skipped = traits_.fault_skips != 0;
  --(skipped ? traits_.fault_skips : traits_.fault_count);
  return !skipped;
}

uint32_t SoftwareController::transfer(const Command& command) {
  uint64_t offset = first_block_of(command) * traits_.block_bytes;
  for (const auto part : follow_pointers(command, blocks_of(command) * traits_.block_bytes)) {
    try {
      fill(part, offset);
    } catch (const Failure& failure) {
      if (!std::exchange(file_has_failed_, true)) host_.log(SPW_LOG_WARNING, failure.what());
      return unrecovered_read_error | do_not_retry;
    }
    offset += part.size();
  }
  return 0;
}

void SoftwareController::fill(std::span<std::byte> out, uint64_t drive_offset) const {
  uint64_t stored = 0;
  if (const auto after = files_.upper_bound(drive_offset); after != files_.begin()) {
    const auto& [start, file] = *std::prev(after);
    stored = std::min(out.size(), file.bytes() - std::min(file.bytes(), drive_offset - start));
    file.read(drive_offset - start, stored, out.data());
  }
  std::ranges::fill(out.subspan(stored), std::byte{0});
}

// The memory that a command's PRP entries name, with neighbours joined [4.3].
std::vector<std::span<std::byte>> SoftwareController::follow_pointers(const Command& command,
                                                                      uint64_t bytes) const {
  const uint64_t first_bytes = std::min(bytes, page_bytes - command.prp1 % page_bytes);
  std::vector parts{std::span(translate(command.prp1, first_bytes), first_bytes)};
  const bool listed = bytes - first_bytes > page_bytes;
  uint64_t list = command.prp2;
  const auto next_entry = [&] {
    uint64_t entry = 0;
    std::memcpy(&entry, translate(std::exchange(list, list + 8), 8), 8);
    return entry;
  };
  for (uint64_t left = bytes - first_bytes; left != 0;) {
    if (listed && (list + 8) % page_bytes == 0 && left > page_bytes) list = next_entry();
    const uint64_t address = listed ? next_entry() : command.prp2;
    expect(address % page_bytes == 0, "gave a later PRP entry an offset");
    const uint64_t count = std::min(left, page_bytes);
    std::byte* memory = translate(address, count);
    if (memory != parts.back().data() + parts.back().size()) parts.emplace_back(memory, 0);
    parts.back() = {parts.back().data(), parts.back().size() + count};
    left -= count;
  }
  return parts;
}

std::byte* SoftwareController::translate(uint64_t bus_address, uint64_t bytes) const {
  const auto after = iommu_.upper_bound(bus_address);
  expect(after != iommu_.begin(), "named memory that is not mapped");
  const auto& [start, pages] = *std::prev(after);
  expect(bus_address - start + bytes <= pages.size(), "named memory that is not mapped");
  return &pages[bus_address - start];
}

uint32_t* SoftwareController::doorbell(uint32_t index) const {
  return reinterpret_cast<uint32_t*>(bar_.data() + first_doorbell +
                                     index * traits_.doorbell_stride);
}

}  // namespace spw::nvme
