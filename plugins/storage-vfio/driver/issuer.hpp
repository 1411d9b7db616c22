#pragma once

#include <memory>
#include <span>

#include "driver/pump.hpp"
#include "spillway/plugin.hpp"

namespace spw::nvme {

// Runs the arena's pump. This one does so on the calling thread.
class Issuer {
 public:
  explicit Issuer(Arena& arena) : arena_(arena) {}
  virtual ~Issuer() = default;

  // Sees to it that the pump works on what has been posted. Never waits.
  virtual void advance() { arena_.pump.step(); }
  // Nothing touches the arena or the BAR until the next `advance`, which may find a new pump.
  virtual void halt() noexcept {}

 protected:
  Arena& arena_;
};

// Runs it in a CUDA kernel. Defined only in a build with CUDA.
std::unique_ptr<Issuer> make_gpu_issuer(const std::string& gpu_option, Arena& arena,
                                        std::span<std::byte> doorbell_pages,
                                        int32_t doorbell_memory);

}  // namespace spw::nvme
