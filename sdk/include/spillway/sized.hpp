// Structs that start with `size`. The other side's may be shorter or longer than this side's, so
// one is never copied or assigned whole.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace spw {

// Copies the fields that both have. Each keeps its own size.
template <class Struct>
void copy_sized(Struct* to, const Struct* from) {
  constexpr size_t first = sizeof to->size;
  const size_t end = std::clamp<size_t>(std::min(to->size, from->size), first, sizeof(Struct));
  std::memcpy(reinterpret_cast<std::byte*>(to) + first,
              reinterpret_cast<const std::byte*>(from) + first, end - first);
}

// This side's form of the other's struct. Fields that the other lacks are 0.
template <class Struct>
Struct read_sized(const Struct* theirs) {
  Struct ours{sizeof(Struct)};
  copy_sized(&ours, theirs);
  return ours;
}

}  // namespace spw
