#include "driver/controller.hpp"

#include <fmt/core.h>

#include <cstring>
#include <thread>

namespace spw::nvme {

namespace {

constexpr uint32_t io_queue_id = 1;
constexpr uint32_t admin_entries = 4;

template <class Value>
Value identity_field(const unsigned char* page, size_t offset) {
  Value value;
  std::memcpy(&value, page + offset, sizeof value);
  return value;
}

std::string identity_text(const unsigned char* page, size_t offset, size_t length) {
  const auto* start = reinterpret_cast<const char*>(page + offset);
  std::string text(start, strnlen(start, length));
  text.erase(text.find_last_not_of(' ') + 1);
  return text.erase(0, text.find_first_not_of(' '));
}

}  // namespace

Controller::Controller(Host host, std::unique_ptr<Device> device, uint32_t namespace_id,
                       uint64_t timeout_ms)
    : host_(host),
      memory_(Mapping::anonymous(sizeof(Arena))),
      arena_(*new (memory_.data()) Arena{}),
      device_(std::move(device)),
      bus_(*device_),
      namespace_id_(namespace_id),
      timeout_ms_(timeout_ms) {
  status();
  capabilities_.bits = device_->read(capabilities);
  capabilities_.bits |= uint64_t{device_->read(capabilities + 4)} << 32;
  if (!capabilities_.has_nvm_commands() || capabilities_.smallest_page_bytes() != page_bytes ||
      capabilities_.largest_queue() < 2 ||
      first_doorbell + 4 * capabilities_.doorbell_stride() > device_->bar().size()) {
    throw Failure(SPW_UNSUPPORTED,
                  fmt::format("{} has capabilities {:#x}, which this driver cannot use. Use "
                              "storage-uring.",
                              device_->name(), capabilities_.bits));
  }
  bus_.add(memory_.range());
  // A driver that was killed leaves the controller enabled, with commands for memory that is gone.
  disable();
  device_->start_dma();
  enable_admin_queue();
  try {
    read_identity();
    create_io_queue();
  } catch (const Failure&) {
    spw_error ignored;
    guard(&ignored, [&] { shut_down(); });
    throw;
  }
}

Controller::~Controller() {
  if (given_up_) return;
  spw_error error;
  const spw_status outcome = guard(&error, [&] {
    run_admin({.opcode = delete_submission_queue, .dword10 = io_queue_id}, "delete its queue");
    run_admin({.opcode = delete_completion_queue, .dword10 = io_queue_id}, "delete its queue");
    shut_down();
  });
  if (outcome != SPW_OK) host_.log(SPW_LOG_WARNING, error.message);
}

std::span<std::byte> Controller::doorbell_pages() const {
  return device_->bar().subspan(first_doorbell,
                                round_up(4 * capabilities_.doorbell_stride(), page_bytes));
}

uint32_t Controller::status() const {
  const uint32_t value = device_->read(controller_status);
  if (value != gone) return value;
  throw Failure(SPW_FAILED, device_->name() + " has vanished from the bus");
}

void Controller::reset() {
  disable();
  enable_admin_queue();
  create_io_queue();
}

void Controller::give_up() noexcept {
  device_->stop_dma();
  given_up_ = true;
}

// [7.3.2]. The result is undefined for a controller that is still becoming ready [3.1.5].
void Controller::disable() {
  if ((device_->read(configuration) & enable) != 0) {
    await(capabilities_.ready_timeout_ms(), "become ready",
          [&] { return (status() & (ready | fatal)) != 0; });
  }
  device_->write(configuration, 0);
  await(capabilities_.ready_timeout_ms(), "reset", [&] { return (status() & ready) == 0; });
}

// [7.6.1]
void Controller::enable_admin_queue() {
  admin_ = fresh_queue(arena_.admin, 0, admin_entries);
  const auto write_address = [&](uint32_t offset, const void* address) {
    device_->write(offset, static_cast<uint32_t>(bus_address(address)));
    device_->write(offset + 4, static_cast<uint32_t>(bus_address(address) >> 32));
  };
  device_->write(admin_queue_sizes, (admin_entries - 1) << 16 | (admin_entries - 1));
  write_address(admin_submission_base, admin_.commands);
  write_address(admin_completion_base, admin_.completions);
  device_->write(configuration, standard_entry_sizes);
  device_->write(configuration, standard_entry_sizes | enable);
  await(capabilities_.ready_timeout_ms(), "become ready", [&] { return (status() & ready) != 0; });
  device_->write(interrupt_mask_set, ~0U);
}

// [5.15.2]
void Controller::read_identity() {
  const unsigned char* page = arena_.identity;
  run_admin({.opcode = identify, .prp1 = bus_address(page), .dword10 = 1}, "identify itself");
  identity_.serial = identity_text(page, 4, 20);
  identity_.model = identity_text(page, 24, 40);
  identity_.shutdown_ms = identity_field<uint32_t>(page, 88) / 1000;
  const unsigned transfer_order = page[77];  // 0 is no limit
  identity_.command_bytes = transfer_order == 0 || transfer_order > 16
                                ? most_command_bytes
                                : std::min(most_command_bytes, page_bytes << transfer_order);

  const Failure absent(SPW_BAD_INPUT,
                       fmt::format("{} has no namespace {}.", device_->name(), namespace_id_));
  if (namespace_id_ > identity_field<uint32_t>(page, 516)) throw Failure(absent);
  run_admin({.opcode = identify, .namespace_id = namespace_id_, .prp1 = bus_address(page)},
            "identify the namespace");
  const auto blocks = identity_field<uint64_t>(page, 0);
  if (blocks == 0) throw Failure(absent);
  const unsigned format = (page[26] & 0xf) | (page[26] >> 1 & 0x30);
  const auto metadata_bytes = identity_field<uint16_t>(page, 128 + 4 * format);
  const unsigned block_order = page[128 + 4 * format + 2];
  if (metadata_bytes != 0 || block_order < 9 || block_order > 12) {
    throw Failure(SPW_UNSUPPORTED,
                  fmt::format("{} has blocks of 2^{} bytes with {} bytes of metadata. This driver "
                              "reads blocks of 512 to 4096 bytes with none. Use storage-uring.",
                              device_->name(), block_order, metadata_bytes));
  }
  identity_.block_bytes = uint64_t{1} << block_order;
  identity_.capacity_bytes = blocks << block_order;
}

// [5.21.1.7], [5.3] and [5.4]. Counts are zero-based.
void Controller::create_io_queue() {
  constexpr uint32_t number_of_queues = 7;
  constexpr uint32_t contiguous = 1;
  const uint32_t entries = std::min(capabilities_.largest_queue(), most_queue_entries);
  const uint32_t size_and_id = (entries - 1) << 16 | io_queue_id;

  arena_.mailbox = {};
  Pump& pump =
      arena_.pump = {fresh_queue(arena_.io, io_queue_id, entries), &arena_.mailbox, arena_.lists,
                     namespace_id_, static_cast<uint32_t>(identity_.block_bytes)};
  for (uint32_t id = 0; id < entries; ++id) {
    pump.list_bus_addresses[id] = bus_address(&arena_.lists[id]);
  }
  run_admin({.opcode = set_features, .dword10 = number_of_queues}, "grant a queue");
  run_admin({.opcode = create_completion_queue,
             .prp1 = bus_address(pump.queue.completions),
             .dword10 = size_and_id,
             .dword11 = contiguous},
            "create a completion queue");
  run_admin({.opcode = create_submission_queue,
             .prp1 = bus_address(pump.queue.commands),
             .dword10 = size_and_id,
             .dword11 = io_queue_id << 16 | contiguous},
            "create a submission queue");
}

// [7.6.2]
void Controller::shut_down() {
  device_->write(configuration, standard_entry_sizes | enable | normal_shutdown);
  await(std::clamp<uint64_t>(identity_.shutdown_ms, 5'000, 60'000), "shut down",
        [&] { return (status() & shutdown_state) == shutdown_complete; });
}

void Controller::run_admin(const Command& command, const char* purpose) {
  admin_.push(command);
  admin_.ring_commands();
  QueuePair::Outcome outcome{};
  // A short time-out is meant for reads; a drive may take longer over its administration.
  await(std::max<uint64_t>(timeout_ms_, 5'000), purpose, [&] {
    status();
    return admin_.pop(outcome);
  });
  admin_.ring_completions();
  if (outcome.status == 0) return;
  throw Failure(SPW_FAILED, fmt::format("{} refuses to {}: status {:#x}", device_->name(), purpose,
                                        outcome.status & status_code));
}

QueuePair Controller::fresh_queue(Arena::Queues& memory, uint32_t id, uint32_t entries) const {
  const auto doorbell = [&](uint32_t index) {
    return reinterpret_cast<uint32_t*>(&doorbell_pages()[index * capabilities_.doorbell_stride()]);
  };
  memory = {};
  return {memory.commands, memory.completions, doorbell(2 * id), doorbell(2 * id + 1), entries};
}

void Controller::await(uint64_t timeout_ms, const char* purpose,
                       const std::function<bool()>& done) const {
  const uint64_t deadline = host_.now_ns() + timeout_ms * 1'000'000;
  // One look comes after the deadline, in case this process was stopped meanwhile.
  for (bool late = false; !done(); std::this_thread::sleep_for(std::chrono::microseconds(100))) {
    if (late) {
      throw Failure(SPW_FAILED, fmt::format("{} did not {} within {} ms", device_->name(), purpose,
                                            timeout_ms));
    }
    late = host_.now_ns() > deadline;
  }
}

}  // namespace spw::nvme
