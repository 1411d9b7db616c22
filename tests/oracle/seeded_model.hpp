#pragma once

#include <filesystem>

namespace spillway::test {

// A folder of safetensors with the default model's shape, and the weights that make_fixtures.py
// gives transformers. It is too large to keep.
void write_seeded_default_shape(const std::filesystem::path& folder);

}  // namespace spillway::test
