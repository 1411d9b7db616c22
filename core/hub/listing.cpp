#include "hub/listing.hpp"

#include <algorithm>
#include <array>
#include <cstdio>

#include "base/error.hpp"
#include "hub/http.hpp"
#include "hub/hub.hpp"
#include "model/file_checks.hpp"
#include "model/safetensors.hpp"

namespace spillway {

namespace {

// With no quant named: the usual choice, then its neighbours in size.
constexpr std::array<std::string_view, 13> preferred_quants = {
    "Q4_K_M", "Q4_K", "Q4_K_S", "Q4_0", "Q4_1", "Q5_K_M", "Q5_K_S",
    "Q5_0",   "Q6_K", "Q8_0",   "BF16", "F16",  "F32"};

bool is_repository_word(std::string_view word) {
  const auto allowed = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.');
  };
  // "--" separates the parts of a folder's name in the cache.
  return !word.empty() && word.size() <= 96 && std::ranges::all_of(word, allowed) &&
         !word.starts_with('.') && word.find("..") == word.npos && word.find("--") == word.npos;
}

struct Split {
  std::string stem;
  unsigned number = 1;
  unsigned count = 0;  // 0 for a whole file
};

Split split_of(const std::string& path) {
  constexpr size_t suffix = std::string_view("-00001-of-00003.gguf").size();
  if (path.size() < suffix) return {};
  Split split{path.substr(0, path.size() - suffix)};
  const char* end = path.c_str() + split.stem.size();
  return std::sscanf(end, "-%5u-of-%5u", &split.number, &split.count) == 2 ? split : Split();
}

// Whole GGUF models and first shards, the shortest name first.
std::vector<std::string> gguf_entries(const Listing& listing) {
  std::vector<std::string> entries;
  for (const auto& [path, file] : listing.files) {
    const std::string name = lower_case(path);
    const bool add_on = name.find("mmproj") != name.npos || name.ends_with("imatrix.gguf");
    if (path.ends_with(".gguf") && !add_on && split_of(path).number == 1) entries.push_back(path);
  }
  std::ranges::stable_sort(entries, {}, &std::string::size);
  return entries;
}

// As a whole word, so that F16 is not in BF16, nor Q4_K in Q4_K_M.
bool names_quant(const std::string& path, const std::string& quant) {
  const std::string name = "/" + lower_case(path) + "/";
  for (size_t at = 0; (at = name.find(lower_case(quant), at + 1)) != name.npos;) {
    if (std::string_view("/-._").find(name[at - 1]) != name.npos &&
        std::string_view("/-.").find(name[at + quant.size()]) != name.npos) {
      return true;
    }
  }
  return false;
}

std::string choose_gguf(const ModelName& name, const std::vector<std::string>& entries) {
  std::vector<std::string> quants{name.quant};
  if (name.quant.empty()) quants.assign(preferred_quants.begin(), preferred_quants.end());
  for (const std::string& quant : quants) {
    for (const std::string& path : entries) {
      if (names_quant(path, quant)) return path;
    }
  }
  if (name.quant.empty() && entries.size() == 1) return entries.front();

  constexpr size_t most_shown = 40;
  std::string shown;
  for (size_t i = 0; i < std::min(entries.size(), most_shown); ++i) {
    shown += "\n  " + printable(entries[i]);
  }
  refuse("{} has no {} file. Put a quant or a name from this list after {}{}: instead.{}",
         name.repository, printable(quants.front()), hub_prefix, name.repository, shown);
}

const RepositoryFile& required_file(const ModelName& name, const Listing& listing,
                                    std::string_view path) {
  const auto found = listing.files.find(path);
  if (found == listing.files.end()) {
    refuse("{} lacks {}, which the model needs.", name.repository, printable(path));
  }
  return found->second;
}

Selection select_gguf(const ModelName& name, const Listing& listing, const std::string& entry) {
  Selection selection{.entry = entry};
  const Split split = split_of(entry);
  for (unsigned number = 2; number <= split.count; ++number) {
    selection.files.push_back(required_file(
        name, listing, fmt::format("{}-{:05}-of-{:05}.gguf", split.stem, number, split.count)));
  }
  selection.files.push_back(required_file(name, listing, entry));
  return selection;
}

Selection select_folder(const ModelName& name, const Listing& listing,
                        const std::function<std::string(const RepositoryFile&)>& read) {
  Selection selection;
  const auto add = [&](std::string_view path) {
    selection.files.push_back(required_file(name, listing, path));
  };
  add(folder_file::tokenizer);
  for (const std::string_view path : folder_file::optional) {
    if (listing.files.contains(path)) add(path);
  }
  if (listing.files.contains(folder_file::weights)) {
    add(folder_file::weights);
  } else {
    add(folder_file::index);
    const std::string origin = fmt::format("{}/{}", name.repository, folder_file::index);
    check_document_size(origin, selection.files.back().bytes);
    const JsonDocument index(origin, read(selection.files.back()));
    for (const std::string& shard : shards_in_index(index.root())) add(shard);
  }
  add(folder_file::config);
  return selection;
}

}  // namespace

ModelName ModelName::parse(std::string_view text) {
  const std::string_view rest = text.substr(text.starts_with(hub_prefix) ? hub_prefix.size() : 0);
  const std::string_view repository = rest.substr(0, rest.find(':'));
  const size_t slash = repository.find('/');
  if (slash == rest.npos || !is_repository_word(repository.substr(0, slash)) ||
      !is_repository_word(repository.substr(slash + 1))) {
    refuse("{} is no model's name. Write hf:owner/repo, or hf:owner/repo:quant.", printable(text));
  }
  return {std::string(repository),
          std::string(rest.substr(std::min(repository.size() + 1, rest.size())))};
}

Selection select_files(const ModelName& name, const Listing& listing,
                       const std::function<std::string(const RepositoryFile&)>& read) {
  const bool has_folder =
      listing.files.contains(folder_file::weights) || listing.files.contains(folder_file::index);
  if (has_folder && name.quant.empty()) return select_folder(name, listing, read);
  const std::vector<std::string> entries = gguf_entries(listing);
  if (!entries.empty()) return select_gguf(name, listing, choose_gguf(name, entries));
  if (has_folder) {
    refuse("{} has safetensors and no GGUF file. Leave out :{}, or name a GGUF repository.",
           name.repository, printable(name.quant));
  }
  refuse("{} has neither a GGUF file nor {}.", name.repository, folder_file::weights);
}

}  // namespace spillway
