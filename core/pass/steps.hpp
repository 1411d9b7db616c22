// Whole models, in terms of what each kind of step in steps/ says of itself.
#pragma once

#include "pass/operation_writer.hpp"
#include "pass/runtime.hpp"

namespace spillway {

void emit_steps(std::span<const Step> steps, Emitter& out);
// From the residual to the logits, if the pass gives any.
void emit_output(Emitter& out);

// Refuses a model with an operation that the devices' kernel set does not carry out.
Footprint footprint_of(const Model& model, Runtime& runtime);
// The same check for a kernel set that computes only projections and experts.
uint64_t shared_workspace_bytes(const Footprint& footprint, const KernelSet& kernels,
                                const PassShape& shape);
// The weights that one token takes.
uint64_t block_bytes(const Model& model, const Block& block);

}  // namespace spillway
