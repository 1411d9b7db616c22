#pragma once

#include <functional>
#include <memory>

#include "driver/device.hpp"
#include "driver/pump.hpp"
#include "spillway/posix.hpp"

namespace spw::nvme {

struct Identity {
  std::string model;
  std::string serial;
  uint64_t command_bytes = 0;  // the most that one command reads
  uint64_t block_bytes = 0;
  uint64_t capacity_bytes = 0;
  uint64_t shutdown_ms = 0;
};

// An enabled controller with one namespace and one I/O queue. Its destructor shuts it down.
class Controller {
 public:
  Controller(Host host, std::unique_ptr<Device> device, uint32_t namespace_id, uint64_t timeout_ms);
  Controller(const Controller&) = delete;
  Controller& operator=(const Controller&) = delete;
  ~Controller();

  Device& device() const { return *device_; }
  BusMap& bus() { return bus_; }
  Arena& arena() const { return arena_; }
  const Identity& identity() const { return identity_; }
  // The pages of the BAR that hold the doorbells.
  std::span<std::byte> doorbell_pages() const;

  // Throws when the device is gone.
  uint32_t status() const;
  // Ends every command, and leaves empty queues and a new pump in the arena.
  void reset();
  // For a controller that cannot be reset.
  void give_up() noexcept;

 private:
  void disable();
  void enable_admin_queue();
  void read_identity();
  void create_io_queue();
  void shut_down();
  void run_admin(const Command& command, const char* purpose);
  QueuePair fresh_queue(Arena::Queues& memory, uint32_t id, uint32_t entries) const;
  void await(uint64_t timeout_ms, const char* purpose, const std::function<bool()>& done) const;
  uint64_t bus_address(const void* address) const { return bus_.from(address).bus_address; }

  Host host_;
  Mapping memory_;  // outlives the device, which may write to it
  Arena& arena_;
  std::unique_ptr<Device> device_;
  BusMap bus_;
  uint32_t namespace_id_;
  uint64_t timeout_ms_;
  Capabilities capabilities_;
  Identity identity_;
  QueuePair admin_;
  bool given_up_ = false;
};

}  // namespace spw::nvme
