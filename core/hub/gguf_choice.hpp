// Which of a repository's GGUF files a name means.
#pragma once

#include <string>
#include <vector>

#include "hub/listing.hpp"

namespace spillway {

bool has_gguf(const Listing& listing);

// The paths of the model's shards in order, which the listing may lack. A whole file is one shard.
// Refuses a name that means no file, with a list of those that there are.
std::vector<std::string> choose_gguf(const ModelName& name, const Listing& listing);

}  // namespace spillway
