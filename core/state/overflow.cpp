#include "state/overflow.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace spillway {

uint64_t Overflow::bytes() const {
  const auto is_taken = [](const auto& block) { return block != nullptr; };
  return bytes_for(block_places_ * std::ranges::count_if(blocks_, is_taken));
}

uint64_t Overflow::bytes_for(uint64_t places) const {
  if (places == 0) return 0;
  return spw::divide_up(places, block_places_) * source_.footprint(block_places_ * place_bytes_);
}

uint32_t Overflow::take(uint32_t owner) {
  if (free_.empty()) fail("the KV cache has no free page.");
  const uint32_t place = *free_.begin();
  if (auto& block = blocks_[place / block_places_]; block == nullptr) {
    block = std::make_unique<Pages>(block_places_ * place_bytes_, source_);
    pin_or_warn(*block, device_);
  }
  free_.erase(place);
  owners_[place] = owner;
  return place;
}

void Overflow::give_back(uint32_t place) {
  owners_[place] = none;
  free_.insert(place);
}

bool Overflow::is_empty(size_t block) const {
  const auto rest = std::span(owners_).subspan(block * block_places_);
  return blocks_[block] != nullptr &&
         std::ranges::all_of(rest.first(std::min(block_places_, rest.size())),
                             [](uint32_t owner) { return owner == none; });
}

bool Overflow::has_empty_block() const {
  for (size_t block = 0; block < blocks_.size(); ++block) {
    if (is_empty(block)) return true;
  }
  return false;
}

void Overflow::free_empty_blocks() {
  for (size_t block = 0; block < blocks_.size(); ++block) {
    if (is_empty(block)) blocks_[block].reset();
  }
}

void Overflow::resize(uint64_t places) {
  free_.erase(free_.lower_bound(places), free_.end());
  for (uint64_t place = size(); place < places; ++place) free_.insert(place);
  owners_.resize(places, none);
  blocks_.resize(spw::divide_up(places, block_places_));
}

}  // namespace spillway
