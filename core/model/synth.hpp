// GGUF files with a real model's shapes and types, and random weights.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace spillway {

struct ModelFiles;

struct SynthRequest {
  std::string shape = "llama-3.1-8b";  // one of synth_shapes(); case does not matter
  std::string mix;                     // one of synth_mixes(), or empty for the shape's usual one
  uint64_t seed = 0;
  uint32_t layers = 0;   // 0 for as many as the shape has
  uint32_t threads = 0;  // 0 for every usable core; the bytes do not depend on it
  // Called on the caller's thread. If it throws, the work stops and no file is left.
  std::function<void(uint64_t done_bytes, uint64_t total_bytes)> progress;
  double skew = 0;  // how uneven the experts' popularity is; 0 for even
  // Unless 0, the file is a folded one: each stack of experts and each table of n-grams repeats
  // after about this many bytes, and only those are stored.
  uint64_t fold_bytes = 0;
};

std::vector<std::string> synth_shapes();
std::vector<std::string> synth_mixes();

// The shapes of published models that outgrow a consumer's GPU.
std::vector<std::string> large_synth_shapes();
// The name of the mix that the request comes to.
std::string synth_mix_of(const SynthRequest& request);

// What reading that file's header would give, with no file.
ModelFiles synth_headers(const SynthRequest& request);

// The file appears only once it is whole. Returns its size.
uint64_t synthesize(const SynthRequest& request, const std::filesystem::path& path);

}  // namespace spillway
