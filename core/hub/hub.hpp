// Models by name: hf:owner/repo[@revision][:quant], kept in the cache of Hugging Face's own tools.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <variant>

#include "base/units.hpp"
#include "model/gguf.hpp"

namespace spillway {

inline constexpr std::string_view hub_prefix = "hf:";

struct HubSettings {
  std::string endpoint;  // without a closing slash
  std::string token;
  std::filesystem::path cache;
  bool offline = false;
  bool must_reach_hub = false;  // or a cached copy serves when the hub does not answer

  // How long a silent server is waited for.
  std::chrono::seconds list_timeout{10};
  std::chrono::seconds download_timeout{60};
  std::chrono::milliseconds first_pause{500};  // before a retry; each further one doubles it
  // A download this large starts only once the model's headers have been read and accepted.
  uint64_t preview_bytes = GiB;
  // The most that one request asks for. The hub's store refuses to send a very large file whole.
  uint64_t range_bytes = GiB;
  // A file of several pieces comes over so many connections. Each holds a piece in RAM.
  uint64_t connections = 8;
  uint64_t piece_bytes = 16 * MiB;

  // From HF_HOME, HF_TOKEN and the other variables that docs/models.md lists.
  static HubSettings from_environment();
};

// Called at least once a second while bytes are awaited. Until there is something to download,
// `total` is 0. It may throw, and what has arrived stays.
using HubProgress = std::function<void(std::string_view what, uint64_t done, uint64_t total)>;

// The GGUF file or the folder in the cache, once every file of the model is whole. Takes the cached
// copy when the hub is out of reach, and also when the hub has a newer one and no revision is
// named.
std::filesystem::path fetch_model(std::string_view name, const HubSettings& settings,
                                  const HubProgress& progress);

// Downloads no weights: gives the cached copy that fetch_model would, or else the headers from the
// hub.
std::variant<std::filesystem::path, ModelFiles> glance_at_model(std::string_view name,
                                                                const HubSettings& settings,
                                                                const HubProgress& progress);

}  // namespace spillway
