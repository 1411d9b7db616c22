#include "products_cache.hpp"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace spw::cuda {
namespace {

// Raise it when the format changes, or a kernel's speed does.
constexpr std::string_view heading = "spillway cuda products 1\n";
constexpr std::array<std::string_view, family_count> family_names{
    "f32", "f16", "q8_0", "scaled-by-32", "scaled-by-16", "experts"};
constexpr size_t most_file_bytes = 4096;

std::string preamble_for(const Card& card) {
  std::string text = std::string(heading) + card.description + "\ntokens";
  for (const uint64_t end : range_ends) text += " " + std::to_string(end);
  return text + "\n";
}

std::string text_of(const Card& card, const HandOver& hand_over) {
  std::string text = preamble_for(card);
  for (size_t family = 0; family < family_count; ++family) {
    text += family_names[family];
    for (const Path path : hand_over.paths[family]) {
      text.append(" ").append(path_names[static_cast<size_t>(path)]);
    }
    text += "\n";
  }
  return text;
}

}  // namespace

std::filesystem::path hand_over_file(const Card& card) {
  std::string name = "cuda-products-";
  for (const unsigned char letter : card.description.substr(0, 200)) {
    if (std::isalnum(letter) != 0) {
      name += static_cast<char>(letter);
    } else if (name.back() != '-') {
      name += '-';
    }
  }
  name += ".txt";
  const char* cache = std::getenv("XDG_CACHE_HOME");
  if (cache != nullptr && *cache == '/') return std::filesystem::path(cache) / "spillway" / name;
  const char* home = std::getenv("HOME");
  return home != nullptr ? std::filesystem::path(home) / ".cache/spillway" / name : "";
}

std::optional<HandOver> load_hand_over(const std::filesystem::path& file, const Card& card) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return std::nullopt;
  std::string text(most_file_bytes, '\0');
  text.resize(std::ifstream(file).read(text.data(), most_file_bytes).gcount());

  std::istringstream words(text.substr(std::min(preamble_for(card).size(), text.size())));
  HandOver hand_over{.cublas_type = sixteen_bit_type(card.capability)};
  for (size_t family = 0; family < family_count; ++family) {
    std::string word;
    words >> word;
    for (size_t range = 0; range < range_ends.size(); ++range) {
      words >> word;
      const auto* name = std::ranges::find(path_names, word);
      const auto path = static_cast<Path>(name - path_names.begin());
      if (name == path_names.end() ||
          !is_candidate(path, static_cast<Family>(family), range, card.capability)) {
        return std::nullopt;
      }
      hand_over.paths[family][range] = path;
    }
  }
  // This holds all else to what would be written.
  return text == text_of(card, hand_over) ? std::optional(hand_over) : std::nullopt;
}

bool save_hand_over(const std::filesystem::path& file, const Card& card,
                    const HandOver& hand_over) {
  if (file.empty()) return false;
  std::error_code failure;
  std::filesystem::create_directories(file.parent_path(), failure);
  const std::filesystem::path draft = file.string() + "." + std::to_string(getpid()) + ".partial";
  std::ofstream stream(draft);
  stream << text_of(card, hand_over);
  stream.close();
  if (stream) std::filesystem::rename(draft, file, failure);
  if (stream && !failure) return true;
  std::filesystem::remove(draft, failure);
  return false;
}

}  // namespace spw::cuda
