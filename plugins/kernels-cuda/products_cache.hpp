// The hand-overs that were timed on a card, kept in the user's cache folder. Plain C++.
#pragma once

#include <filesystem>
#include <string>

#include "products.hpp"

namespace spw::cuda {

struct Card {
  std::string description;  // one line, with all that its times depend on
  int capability = 0;
};

// In ~/.cache/spillway. Empty for a user without a home.
std::filesystem::path hand_over_file(const Card& card);
// None if the file is missing, damaged, of another version or for another card.
std::optional<HandOver> load_hand_over(const std::filesystem::path& file, const Card& card);
// Whole or not at all, and says which.
bool save_hand_over(const std::filesystem::path& file, const Card& card, const HandOver& hand_over);

}  // namespace spw::cuda
