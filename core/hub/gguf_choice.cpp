#include "hub/gguf_choice.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <tuple>

#include "base/error.hpp"
#include "hub/http.hpp"
#include "hub/hub.hpp"
#include "hub/quant_name.hpp"
#include "model/file_checks.hpp"

namespace spillway {

namespace {

constexpr std::string_view extension = ".gguf";
constexpr std::string_view joined_part = ".gguf.part1of";
constexpr double usual_bits = 4.5;

// What the names of drafters start with. Models have these words too, later in their names.
constexpr std::array<std::string_view, 4> drafter_words = {"mtp", "eagle3", "dflash", "dspark"};
constexpr std::array<std::string_view, 3> other_add_on_words = {"draft", "imatrix", "lora"};

// Without a break after an underscore, so that Q4_K is not in Q4_K_M. Nor is F16 in BF16.
bool has_word(std::string_view path, std::string_view word, std::string_view ends = "/-.") {
  const std::string name = "/" + lower_case(path) + "/";
  const std::string wanted = lower_case(word);
  for (size_t at = 0; (at = name.find(wanted, at + 1)) != name.npos;) {
    if (std::string_view("/-._").find(name[at - 1]) != name.npos &&
        ends.find(name[at + wanted.size()]) != name.npos) {
      return true;
    }
  }
  return false;
}

// A whole GGUF file, or all the shards of a split one.
struct Candidate {
  std::string stem;     // the path, without the shard's number and the extension
  unsigned shards = 0;  // 0 for a whole file
  uint64_t bytes = 0;
  std::optional<Quant> quant;

  std::string_view name() const { return std::string_view(stem).substr(stem.rfind('/') + 1); }
  double weights() const {
    return 8.0 * static_cast<double>(bytes) / (quant ? quant->bits : usual_bits);
  }

  std::vector<std::string> paths() const {
    if (shards == 0) return {stem + std::string(extension)};
    std::vector<std::string> all;
    for (unsigned number = 1; number <= shards; ++number) {
      all.push_back(fmt::format("{}-{:05}-of-{:05}{}", stem, number, shards, extension));
    }
    return all;
  }

  bool is_add_on() const {
    const std::string path = "/" + lower_case(stem);
    if (path.find("mmproj") != path.npos) return true;
    if (!quant && has_word(name(), "imatrix", "/-._")) return true;
    const std::string first_word = lower_case(name().substr(0, name().find_first_of("-._")));
    return std::ranges::any_of(drafter_words, [&](std::string_view word) {
      return first_word == word || path.find(fmt::format("/{}/", word)) != path.npos;
    });
  }

  bool may_be_add_on() const {
    const auto in_path = [this](std::string_view word) { return has_word(stem, word, "/-._"); };
    return std::ranges::any_of(drafter_words, in_path) ||
           std::ranges::any_of(other_add_on_words, in_path);
  }
};

Candidate candidate_of(std::string_view path) {
  Candidate whole{std::string(path.substr(0, path.size() - extension.size()))};
  constexpr size_t suffix = std::string_view("-00001-of-00003").size();
  if (whole.stem.size() < suffix) return whole;
  Candidate split{whole.stem.substr(0, whole.stem.size() - suffix)};
  unsigned number = 0;
  const char* end = whole.stem.c_str() + split.stem.size();
  return std::sscanf(end, "-%5u-of-%5u", &number, &split.shards) == 2 ? split : whole;
}

// The shortest name first, so that Q4_K_M comes before UD-Q4_K_M.
std::vector<Candidate> candidates_in(const Listing& listing) {
  std::map<std::pair<std::string, unsigned>, uint64_t> sizes;
  for (const auto& [path, file] : listing.files) {
    if (!path.ends_with(extension)) continue;
    const Candidate candidate = candidate_of(path);
    sizes[{candidate.stem, candidate.shards}] += file.bytes;
  }
  std::vector<Candidate> all;
  all.reserve(sizes.size());
  for (const auto& [key, bytes] : sizes) {
    all.push_back({key.first, key.second, bytes, quant_in(key.first)});
  }
  std::ranges::stable_sort(all, {}, [](const Candidate& each) {
    return std::pair(each.name().size(), each.stem.size());
  });
  return all;
}

// "m-MTP-Q8_0" may be a model with its draft head, or the head alone. Only its size tells.
std::vector<Candidate> models_among(std::vector<Candidate> all) {
  std::erase_if(all, [](const Candidate& each) { return each.is_add_on(); });
  std::optional<double> fewest;
  for (const Candidate& each : all) {
    if (!each.may_be_add_on()) fewest = std::min(fewest.value_or(each.weights()), each.weights());
  }
  std::erase_if(all,
                [&](const Candidate& each) { return each.weights() < fewest.value_or(0) / 4; });
  return all;
}

// By its path or its name, with the number of any shard or none.
const Candidate* find_exactly(const std::vector<Candidate>& all, const std::string& file) {
  const Candidate wanted = candidate_of(file);
  const auto closeness = [&](const Candidate& each) {
    if (wanted.shards != 0 && wanted.shards != each.shards) return 0;
    if (each.stem == wanted.stem) return each.shards == wanted.shards ? 4 : 3;
    if (each.name() == wanted.stem) return 2;
    const std::string lower = lower_case(wanted.stem);
    return lower_case(each.stem) == lower || lower_case(each.name()) == lower ? 1 : 0;
  };
  const auto best = std::ranges::max_element(all, {}, closeness);
  return best != all.end() && closeness(*best) != 0 ? &*best : nullptr;
}

const Candidate* find_quant(const std::vector<Candidate>& models, const std::string& quant) {
  const Candidate* mentions = nullptr;
  for (const Candidate& model : models) {
    if (model.quant && model.quant->name == lower_case(quant)) return &model;
    if (mentions == nullptr && has_word(model.stem + std::string(extension), quant)) {
      mentions = &model;
    }
  }
  return mentions;
}

const Candidate* find_usual(const std::vector<Candidate>& models) {
  const auto best = std::ranges::min_element(models, {}, [](const Candidate& each) {
    const Quant quant = each.quant.value_or(Quant());
    return std::tuple(!each.quant, !quant.readable, std::abs(quant.bits - usual_bits), quant.rank);
  });
  return best != models.end() && (best->quant || models.size() == 1) ? &*best : nullptr;
}

[[noreturn]] void refuse_choice(const ModelName& name, const Listing& listing,
                                const std::vector<Candidate>& offered) {
  for (const auto& [path, file] : listing.files) {
    if (path.find(joined_part) == path.npos) continue;
    if (name.quant.empty() ? !offered.empty() : !has_word(path, name.quant)) continue;
    refuse("{} has {} in parts that are no GGUF shards. Download them, and join them with cat.",
           name.repository, printable(path.substr(0, path.find(joined_part) + extension.size())));
  }
  constexpr size_t most_shown = 40;
  std::string shown;
  for (size_t i = 0; i < std::min(offered.size(), most_shown); ++i) {
    shown += "\n  " + printable(offered[i].paths().front());
  }
  refuse(
      "{} has no {} file of a model. Put a quant or a name from this list after {}{}: instead.{}",
      name.repository, name.quant.empty() ? "Q4_K_M" : printable(name.quant), hub_prefix,
      name.repository, shown);
}

}  // namespace

bool has_gguf(const Listing& listing) {
  return std::ranges::any_of(listing.files, [](const auto& file) {
    return file.first.ends_with(extension) || file.first.find(joined_part) != std::string::npos;
  });
}

std::vector<GgufFile> gguf_files(const Listing& listing) {
  std::vector<GgufFile> files;
  for (const Candidate& each : candidates_in(listing)) files.push_back({each.stem, each.paths()});
  return files;
}

std::vector<std::string> choose_gguf(const ModelName& name, const Listing& listing) {
  const std::vector<Candidate> all = candidates_in(listing);
  const std::vector<Candidate> models = models_among(all);
  const std::string& wanted = name.quant;
  const Candidate* chosen = nullptr;
  if (wanted.empty()) {
    chosen = find_usual(models);
  } else {
    // A bare quant means a model, even beside a drafter that is named after nothing else.
    const std::optional<Quant> quant = quant_in(wanted);
    if (!quant || quant->name != lower_case(wanted)) {
      chosen = find_exactly(all, wanted.ends_with(extension) ? wanted : wanted + ".gguf");
    }
    if (chosen == nullptr) chosen = find_quant(models, wanted);
  }
  if (chosen == nullptr) refuse_choice(name, listing, models.empty() ? all : models);
  return chosen->paths();
}

}  // namespace spillway
