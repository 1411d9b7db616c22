// The members of this instruction set's Math.
#pragma once

#include "../math.hpp"

namespace cpu::ISA {

void pack(const Packing& job, uint64_t token);
void project(const Projection& job, Range tokens, Range rows);
void store(const Attention& job, uint64_t token);
void attend(const Attention& job, Range tokens, Range heads);
void top_k(const TopK& job, uint64_t row);
void blend(const Blend& job, uint64_t token);
void mix(const Mix& job, uint64_t token);
void recur(const DeltaNet& job, uint64_t head);

}  // namespace cpu::ISA
