#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace spillway {

// Another seed for each part of a whole.
uint64_t derive_seed(uint64_t seed, uint64_t part);

// Fills whole blocks of `type` with weights that have a mean of 0 and about this deviation.
void fill_random_weights(int32_t type, float deviation, uint64_t seed, std::span<std::byte> out);

// Multiplies weights of F32 or F16.
void scale_weights(int32_t type, float factor, std::span<std::byte> weights);

// Fills rows with `chosen` distinct experts each, dealt so that all are about equally frequent.
void fill_random_choices(uint32_t experts, uint64_t chosen, uint64_t seed, std::span<int32_t> rows);

}  // namespace spillway
