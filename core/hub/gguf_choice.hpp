// Which of a repository's GGUF files a name means.
#pragma once

#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace spillway {

bool has_gguf(const Listing& listing);

struct GgufFile {
  std::string stem;                // the path, without a shard's number and the extension
  std::vector<std::string> paths;  // of its shards, which the listing may lack
};

// Models and add-ons alike.
std::vector<GgufFile> gguf_files(const Listing& listing);

// The paths of the model's shards in order, which the listing may lack. A whole file is one shard.
// Refuses a name that means no file, with a list of those that there are.
std::vector<std::string> choose_gguf(const ModelName& name, const Listing& listing);

}  // namespace spillway
