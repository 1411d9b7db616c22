#include "hub/listing.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "hub/gguf_choice.hpp"
#include "hub/hub.hpp"
#include "model/file_checks.hpp"
#include "model/safetensors.hpp"

namespace spillway {

namespace {

bool is_repository_word(std::string_view word) {
  const auto allowed = [](unsigned char c) {
    return c < 128 && (std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.');
  };
  // "--" separates the parts of a folder's name in the cache.
  return !word.empty() && word.size() <= 96 && std::ranges::all_of(word, allowed) &&
         !word.starts_with('.') && word.find("..") == word.npos && word.find("--") == word.npos;
}

// It becomes a path in the cache.
bool is_revision(std::string_view text) {
  const std::string walled = fmt::format("/{}/", text);
  const auto allowed = [](unsigned char c) { return c > ' ' && c != 0x7F && c != '@'; };
  return text.size() <= 255 && std::ranges::all_of(text, allowed) &&
         walled.find("/.") == walled.npos && walled.find("//") == walled.npos;
}

const RepositoryFile& required_file(const ModelName& name, const Listing& listing,
                                    std::string_view path) {
  const auto found = listing.files.find(path);
  if (found == listing.files.end()) {
    refuse("{} lacks {}, which the model needs.", name.repository, printable(path));
  }
  return found->second;
}

ChosenFiles select_gguf(const ModelName& name, const Listing& listing) {
  const std::vector<std::string> shards = choose_gguf(name, listing);
  ChosenFiles selection{.entry = shards.front()};
  for (const std::string& path : shards) {
    selection.files.push_back(required_file(name, listing, path));
  }
  std::rotate(selection.files.begin(), selection.files.begin() + 1, selection.files.end());
  return selection;
}

ChosenFiles select_folder(const ModelName& name, const Listing& listing,
                          const std::function<std::string(const RepositoryFile&)>& read) {
  ChosenFiles selection;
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
  std::string rest(text.substr(text.starts_with(hub_prefix) ? hub_prefix.size() : 0));
  ModelName name;
  // The revision follows the repository or the quant, but a file's name may have an @ of its own.
  const size_t at = rest.find('@');
  const bool pinned = at != rest.npos && (at < rest.find(':') || !rest.ends_with(".gguf"));
  if (pinned) {
    const size_t end = std::min(rest.find(':', at), rest.size());
    name.revision = rest.substr(at + 1, end - at - 1);
    rest.erase(at, end - at);
  }
  name.repository = rest.substr(0, rest.find(':'));
  name.quant = rest.substr(std::min(name.repository.size() + 1, rest.size()));
  const std::string_view repository = name.repository;
  const size_t slash = repository.find('/');
  if (slash == rest.npos || !is_repository_word(repository.substr(0, slash)) ||
      !is_repository_word(repository.substr(slash + 1)) ||
      (pinned && !is_revision(name.revision))) {
    refuse("{} is no model's name. Write hf:owner/repo[@revision][:quant].", printable(text));
  }
  return name;
}

std::string ModelName::text() const {
  return fmt::format("{}{}{}{}{}{}", hub_prefix, repository, revision.empty() ? "" : "@", revision,
                     quant.empty() ? "" : ":", quant);
}

ChosenFiles select_files(const ModelName& name, const Listing& listing,
                         const std::function<std::string(const RepositoryFile&)>& read) {
  const bool has_folder =
      listing.files.contains(folder_file::weights) || listing.files.contains(folder_file::index);
  if (has_folder && name.quant.empty()) return select_folder(name, listing, read);
  if (has_gguf(listing)) return select_gguf(name, listing);
  if (has_folder) {
    refuse("{} has safetensors and no GGUF file. Leave out :{}, or name a GGUF repository.",
           name.repository, printable(name.quant));
  }
  refuse("{} has neither a GGUF file nor {}.", name.repository, folder_file::weights);
}

}  // namespace spillway
