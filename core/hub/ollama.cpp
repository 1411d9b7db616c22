#include "hub/ollama.hpp"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/error.hpp"
#include "base/spelling.hpp"
#include "hub/cache.hpp"
#include "hub/http.hpp"
#include "model/file_checks.hpp"
#include "model/json_document.hpp"

namespace spillway {

namespace {

namespace fs = std::filesystem;

// The last that the service's unit and its drop-ins set, as Ollama's manual says to.
std::string store_of_service(const fs::path& root) {
  constexpr std::string_view assignment = "OLLAMA_MODELS=";
  std::vector<fs::path> units{root / "usr/lib/systemd/system/ollama.service",
                              root / "etc/systemd/system/ollama.service"};
  for (const fs::path& path : entries_of(root / "etc/systemd/system/ollama.service.d")) {
    if (path.extension() == ".conf") units.push_back(path);
  }
  std::string store;
  for (const fs::path& unit : units) {
    std::istringstream lines(read_cached_text(unit));
    for (std::string line; std::getline(lines >> std::ws, line);) {
      size_t start = line.find(assignment);
      if (!line.starts_with("Environment") || start == line.npos) continue;
      const bool quoted = line[start - 1] == '"' || line[start + assignment.size()] == '"';
      start = line.find_first_not_of('"', start + assignment.size());
      if (start == line.npos) continue;
      store = line.substr(start, line.find_first_of(quoted ? "\"" : " \t\r", start) - start);
    }
  }
  return store;
}

// Without the host and the namespace that go without saying, and with a tag.
std::string shortest_name(std::string name) {
  for (const std::string_view usual : {"https://", "http://", "registry.ollama.ai/", "library/"}) {
    if (lower_case(name).starts_with(usual)) name.erase(0, usual.size());
  }
  const bool tagged = name.find(':', name.rfind('/') + 1) != name.npos;
  return tagged ? name : name + ":latest";
}

OllamaModel read_ollama_model(const fs::path& store, const fs::path& manifest) {
  const fs::path parts = manifest.lexically_relative(store / "manifests");
  OllamaModel model{
      std::string(ollama_prefix) +
      shortest_name(fmt::format("{}:{}", parts.parent_path().string(), parts.filename().string()))};
  try {
    std::error_code error;
    if (access(manifest.c_str(), R_OK) != 0) refuse("you may not read {}.", manifest.string());
    check_document_size(manifest, fs::file_size(manifest, error));
    model.manifest = OllamaManifest::parse(manifest, read_cached_text(manifest));
    model.path = store / "blobs" / model.manifest.blob;
    if (fs::file_size(model.path, error) != model.manifest.bytes) {
      refuse("{} is {}. Get it again with `ollama pull`.", model.path.string(),
             error ? "missing" : "not of the size that its manifest gives");
    }
  } catch (const Failure& failure) {
    model.refusal = failure.what();
  }
  return model;
}

// The files that lie so many folders down.
void find_manifests(const fs::path& folder, int depth, std::vector<fs::path>& found) {
  for (const fs::path& path : entries_of(folder)) {
    std::error_code absent;
    if (path.filename().string().starts_with('.')) continue;
    if (depth > 0) {
      find_manifests(path, depth - 1, found);
    } else if (is_regular_file(path, absent)) {
      found.push_back(path);
    }
  }
}

}  // namespace

OllamaManifest OllamaManifest::parse(const std::string& origin, std::string_view text) {
  constexpr std::string_view family = "application/vnd.ollama.image.";
  constexpr std::string_view algorithm = "sha256";
  const JsonDocument document(origin, text);
  OllamaManifest manifest;
  for (const JsonValue& layer : document.root()["layers"].items()) {
    const auto type = layer["mediaType"].get<std::string_view>();
    const std::string_view kind = type.starts_with(family) ? type.substr(family.size()) : "";
    if (kind == "adapter") refuse("{} adds a LoRA adapter, which spillway cannot apply.", origin);
    if (kind.starts_with("tensor")) refuse("{} lists single tensors, and no GGUF file.", origin);
    if (kind == "system" || kind == "params" || kind == "messages") manifest.has_settings = true;
    if (kind != "model") continue;
    if (!manifest.blob.empty()) refuse("{} lists several files of weights.", origin);
    // It becomes a path.
    const auto digest = layer["digest"].get<std::string_view>();
    const size_t hash_start = algorithm.size() + 1;
    if (digest.size() != hash_start + 64 || !digest.starts_with(algorithm) ||
        (digest[algorithm.size()] != ':' && digest[algorithm.size()] != '-') ||
        digest.find_first_not_of("0123456789abcdefABCDEF", hash_start) != digest.npos) {
      layer["digest"].reject("sha256: and 64 hexadecimal digits");
    }
    manifest.blob = fmt::format("{}-{}", algorithm, digest.substr(hash_start));
    manifest.bytes = layer["size"].count(INT64_MAX);
  }
  if (manifest.blob.empty()) refuse("{} lists no weights, as with a model in the cloud.", origin);
  return manifest;
}

std::vector<fs::path> ollama_stores(const fs::path& root) {
  const char* chosen = std::getenv("OLLAMA_MODELS");
  if (chosen != nullptr && *chosen != '\0') return {chosen};
  std::vector<fs::path> stores;
  const char* home = std::getenv("HOME");
  if (home != nullptr && *home != '\0') stores.push_back(fs::path(home) / ".ollama/models");
  if (const fs::path moved = store_of_service(root); moved.is_absolute()) {
    stores.push_back(root / moved.relative_path());
  }
  stores.push_back(root / "usr/share/ollama/.ollama/models");
  return stores;
}

std::vector<OllamaModel> ollama_models(const std::vector<fs::path>& stores) {
  std::vector<OllamaModel> models;
  for (const fs::path& store : stores) {
    std::vector<fs::path> manifests;
    find_manifests(store / "manifests", 3, manifests);
    for (const fs::path& manifest : manifests) {
      OllamaModel model = read_ollama_model(store, manifest);
      if (std::ranges::count(models, model.name, &OllamaModel::name) == 0)
        models.push_back(std::move(model));
    }
  }
  return models;
}

OllamaModel find_ollama_model(std::string_view name, const std::vector<fs::path>& stores) {
  const std::string wanted =
      std::string(ollama_prefix) + shortest_name(std::string(name.substr(ollama_prefix.size())));
  std::vector<std::string> names;
  for (const OllamaModel& model : ollama_models(stores)) {
    names.push_back(model.name);
    if (lower_case(model.name) != lower_case(wanted)) continue;
    if (!model.refusal.empty()) refuse("{} cannot run: {}", model.name, model.refusal);
    return model;
  }
  std::vector<std::string> places;
  for (const fs::path& store : stores) {
    const bool closed = access((store / "manifests").c_str(), R_OK | X_OK) != 0 && errno == EACCES;
    places.push_back(store.string() +
                     (closed ? " (which you may not read: join the group ollama)" : ""));
  }
  refuse("there is no {} in {}. {}", printable(wanted), fmt::join(places, " or "),
         names.empty() ? "If Ollama keeps its models elsewhere, set OLLAMA_MODELS."
                       : fmt::format("The nearest is {}; `spillway models list` shows all.",
                                     nearest_word(wanted, names)));
}

}  // namespace spillway
