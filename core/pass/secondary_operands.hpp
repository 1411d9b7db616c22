// A chunk's operands on the secondary devices, and the copies that take activations there and back
// through the relay.
#pragma once

#include <map>

#include "pass/model_memory.hpp"
#include "pass/steps/linear.hpp"

namespace spillway {

spw_copy copy_matrix(int32_t direction, const spw_operand& to, const spw_operand& from);

struct SecondaryWriter : OperationWriter {
  std::span<std::byte> scratch;
};

// What one secondary device gets and gives.
struct SecondaryShare {
  std::vector<TileUse> uses;
  std::vector<spw_copy> in;        // from the relay
  std::vector<spw_copy> out;       // to the relay
  std::vector<spw_copy> returned;  // from there to the main device
};

struct SecondaryShares {
  std::vector<spw_copy> sent;  // from the main device to the relay
  std::map<size_t, SecondaryShare> of;
};

// The chunks of a span take turns in the same memory there, since nothing outlasts its step.
class SecondaryOperands {
 public:
  SecondaryOperands(const OperationWriter& main, ModelMemory& memory);

  const OperationWriter& relay() const { return relay_; }
  const SecondaryWriter& on(size_t device) const { return writers_[device].value(); }

  // That device multiplies all tokens by one tile.
  void share_tile(SecondaryShares& shares, size_t device, const Linear& linear,
                  const TileUse& use) const;
  // Each device takes so many of the tokens, in turn, through both steps of a gated unit. They lie
  // in its first rows.
  SecondaryShares share_tokens(const PerDevice<uint64_t>& tokens, const Linear& gate_and_up,
                               const Linear& down) const;

 private:
  const OperationWriter& main_;
  OperationWriter relay_;
  PerDevice<std::optional<SecondaryWriter>> writers_;
};

}  // namespace spillway
