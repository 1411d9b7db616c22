#pragma once

#include <span>
#include <string>
#include <vector>

#include "drives.hpp"
#include "spillway/file.hpp"
#include "spillway/folded_file.hpp"
#include "spillway/storage.hpp"

namespace spw::uring {

struct Copy {
  File file;
  size_t drive = 0;  // 0 for the file that was named, then one for each entry of `copies`
};

struct CopiedShard : Shard {
  // Opens `path`, and its copy in each of `places`: folders, or files beside which the other shards
  // lie. Refuses a copy that differs.
  CopiedShard(const std::string& path, std::span<const std::string> places, Host host);

  const Copy& soonest(std::span<const Drive> drives, uint64_t piece_bytes, uint64_t now_ns) const;

  // If the file is a folded one, it stands for the whole from now on. Not once it has gone direct.
  void unfold();

  std::vector<Copy> copies;
  Folds folds;
};

}  // namespace spw::uring
