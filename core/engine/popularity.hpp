// How often each of a model's experts was chosen in earlier runs, kept in the user's cache folder.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace spillway {

// For the model of this identity.
std::string popularity_file_name(uint64_t identity);
// The share of tokens that chose each. Empty where the file is missing, damaged or another model's.
std::vector<float> load_popularity(uint64_t identity, size_t experts);
void save_popularity(uint64_t identity, std::span<const float> shares);

}  // namespace spillway
