// Softmax attention in one sweep, a block of slots at a time. Blocks are counted in the slots that
// a token sees, so its ancestors give the same sums whether they lie in a chain or in a tree.
#include <limits>
#include <utility>

#include "cache.hpp"
#include "functions.hpp"
#include "vectors.hpp"

namespace cpu::ISA {
namespace {

constexpr uint64_t block_slots = SPW_PAGE_SLOTS;
constexpr float minus_infinity = -std::numeric_limits<float>::infinity();

// Entries past `count` repeat the last one.
struct SlotBlock {
  const std::byte* slots[block_slots];
  uint64_t count = 0;
  const std::byte* following = nullptr;  // where the next block is likely to lie

  void close(uint64_t filled, const std::byte* next) {
    std::fill(slots + filled, std::end(slots), slots[filled - 1]);
    count = filled;
    following = next;
  }
};

// Walks through the slots that a token sees.
class VisibleSlots {
 public:
  VisibleSlots() = default;
  VisibleSlots(const Attention& job, uint64_t token, uint64_t kv_head)
      : segment_(segment_of(job.pages, token)) {
    if (segment_ == nullptr) return;
    if (is_given(job.selection)) {
      const uint64_t length = job.selection.columns / (job.head_selections ? job.kv_heads : 1);
      selection_ = row_of<const int32_t>(job.selection, token) +
                   (job.head_selections ? kv_head * length : 0);
      end_ = std::find(selection_, selection_ + length, -1) - selection_;
      return;
    }
    const uint64_t index = token - segment_->first_token;
    end_ = segment_->first_slot + index + 1;
    mask_ = segment_->masks + index * segment_->mask_words;
    if (job.window == 0) return;
    const uint64_t following = *row_of<const int32_t>(job.pages.positions, token) + uint64_t{1};
    const uint64_t oldest = following - std::min(following, job.window);
    slot_ = std::min({oldest, end_, static_cast<uint64_t>(segment_->tree_slot)});
    room_ -= oldest % block_slots;
  }

  bool is_padding() const { return segment_ == nullptr; }

  bool next(const Attention& job, SlotBlock& block) {
    if (slot_ == end_) return false;
    uint64_t count = 0;
    const uint64_t room = std::exchange(room_, block_slots);
    // Blocks below the tree end with their pages.
    if (selection_ == nullptr && slot_ + room <= std::min<uint64_t>(end_, segment_->tree_slot)) {
      const std::byte* first = address(job);
      for (; count < room; ++count) block.slots[count] = first + count * job.pages.slot_bytes;
      slot_ += room;
    }
    for (; slot_ < end_ && count < room; ++slot_) {
      if (sees(job)) block.slots[count++] = address(job);
    }
    if (count == 0) return false;
    block.close(count, slot_ < end_ ? address(job) : block.slots[0]);
    return true;
  }

 private:
  const std::byte* address(const Attention& job) const {
    return slot_address(job.pages, *segment_, selection_ != nullptr ? selection_[slot_] : slot_);
  }

  bool sees(const Attention& job) const {
    if (selection_ != nullptr || slot_ < static_cast<uint64_t>(segment_->tree_slot)) return true;
    const uint64_t bit = slot_ - segment_->tree_slot;
    return (table_entry(job.pages, mask_ + bit / 32) >> bit % 32 & 1) != 0;
  }

  const spw_segment* segment_ = nullptr;
  const int32_t* selection_ = nullptr;
  uint64_t slot_ = 0;  // or the place in the selection
  uint64_t end_ = 0;
  uint64_t mask_ = 0;
  uint64_t room_ = block_slots;  // in the next block: a window may start within a page
};

// The same for compressed attention: the window, and then the entries.
class WindowAndEntries {
 public:
  WindowAndEntries() = default;
  WindowAndEntries(const Attention& job, uint64_t token, uint64_t /*kv_head*/)
      : segment_(segment_of(job.pages, token)) {
    if (segment_ == nullptr) return;
    const uint64_t following = *row_of<const int32_t>(job.pages.positions, token) + uint64_t{1};
    window_ = {following - std::min(following, job.window), following};
    if (job.entries.pool > 0) entries_.end = following / job.entries.pool;
    if (!is_given(job.selection)) return;
    selection_ = row_of<const int32_t>(job.selection, token);
    entries_.end = std::find(selection_, selection_ + job.selection.columns, -1) - selection_;
  }

  bool is_padding() const { return segment_ == nullptr; }

  bool next(const Attention& job, SlotBlock& block) {
    uint64_t count = 0;
    for (; count < block_slots && window_.size() > 0; ++count) {
      block.slots[count] = slot_address(job.pages, *segment_, window_.begin++);
    }
    for (; count < block_slots && entries_.size() > 0; ++count, ++entries_.begin) {
      const uint64_t entry = selection_ != nullptr ? selection_[entries_.begin] : entries_.begin;
      block.slots[count] = entry_address(job.entries, *segment_, entry);
    }
    if (count > 0) block.close(count, block.slots[0]);
    return count > 0;
  }

 private:
  const spw_segment* segment_ = nullptr;
  const int32_t* selection_ = nullptr;
  Range window_;
  Range entries_;  // or places in the selection
};

// The running softmax of a head. Its weighted values add up in the output itself.
struct Softmax {
  float peak = minus_infinity;
  float total = 0;
};

// One block of slots, for `Heads` neighbouring heads of a token.
template <class Element, int Heads>
class BlockStep {
 public:
  BlockStep(const Attention& job, const SlotBlock& block, uint64_t token, uint64_t head)
      : job_(job),
        block_(block),
        size_(job.value_size),
        key_head_(head / (job.heads / job.kv_heads)),
        value_head_(job.latent ? key_head_ : job.kv_heads + key_head_),
        query_(row_of(job.query, token) + head * job.query_step()),
        out_(row_of(job.out, token) + head * size_) {}

  [[gnu::flatten, gnu::noinline]] void run(Softmax* softmaxes) {
    score();
    weigh(softmaxes);
    uint64_t i = 0;
    for (; i + 4 * lanes <= size_; i += 4 * lanes) add_values<4>(i, lanes);
    for (; i < size_; i += lanes) add_values<1>(i, size_ - i);
  }

 private:
  const Element* elements(uint64_t slot, uint64_t offset) const {
    return reinterpret_cast<const Element*>(block_.slots[slot] + offset);
  }

  void score() {
    const uint64_t query_step = job_.query_step();
    const uint64_t keys = head_offset<Element>(job_, key_head_);
    const uint64_t values = head_offset<Element>(job_, value_head_);
    const uint64_t size = job_.head_size;
    for (uint64_t slot = 0; slot < block_.count; slot += 4) {
      Floats totals[Heads][4] = {};
      const auto step = [&](uint64_t i, uint64_t count) {
        UNROLLED for (int s = 0; s < 4; ++s) {
          prefetch(elements(slot + s, values), i * sizeof(Element), 1);
          const Floats key = load(elements(slot + s, keys) + i, count);
          UNROLLED for (int h = 0; h < Heads; ++h) {
            totals[h][s] =
                multiply_add(key, load(query_ + h * query_step + i, count), totals[h][s]);
          }
        }
      };
      uint64_t i = 0;
      for (; i + lanes <= size; i += lanes) step(i, lanes);
      if (i < size) step(i, size - i);
      const FourFloats scales = four_scales(slot, key_head_) * job_.scale;
      write(value_scales_ + slot, four_scales(slot, value_head_));
      UNROLLED for (int h = 0; h < Heads; ++h) {
        write(shares_[h] + slot,
              scales * sums(totals[h][0], totals[h][1], totals[h][2], totals[h][3]));
      }
    }
  }

  FourFloats four_scales(uint64_t slot, uint64_t head) const {
    const auto scale = [&](int s) {
      return read<float>(block_.slots[slot + s] + scale_offset(head));
    };
    return FourFloats{scale(0), scale(1), scale(2), scale(3)};
  }

  // Turns scores into the factors of the stored values.
  void weigh(Softmax* softmaxes) {
    const uint64_t padded = (block_.count + lanes - 1) / lanes * lanes;
    std::fill(value_scales_ + block_.count, value_scales_ + padded, 0.0F);
    for (int h = 0; h < Heads; ++h) {
      float* shares = shares_[h];
      Softmax& softmax = softmaxes[h];
      std::fill(shares + block_.count, shares + padded, minus_infinity);
      Floats peaks = splat(softmax.peak);
      for (uint64_t s = 0; s < padded; s += lanes) peaks = larger(load(shares + s), peaks);
      const float peak = largest(peaks);
      Floats totals{};
      for (uint64_t s = 0; s < padded; s += lanes) {
        const Floats share = exponential(load(shares + s) - peak);
        totals += share;
        write(shares + s, share * load(value_scales_ + s));
      }
      kept_[h] = peak == softmax.peak ? 1 : exponential(splat(softmax.peak - peak))[0];
      softmax = {peak, softmax.total * kept_[h] + sum(totals)};
    }
  }

  // Each vector has `count` elements.
  template <int Vectors>
  void add_values(uint64_t first, uint64_t count) {
    const uint64_t values = head_offset<Element>(job_, value_head_);
    const uint64_t keys = head_offset<Element>(job_, key_head_) + first * sizeof(Element);
    Floats totals[Heads][Vectors] = {};
    for (uint64_t slot = 0; slot < block_.count; ++slot) {
      // Slots lie too far apart for the hardware's prefetcher.
      prefetch(block_.following, slot * job_.pages.slot_bytes + scale_offset(key_head_), 1);
      prefetch(block_.following, slot * job_.pages.slot_bytes + keys,
               Vectors * lanes * sizeof(Element) + 63);
      UNROLLED for (int v = 0; v < Vectors; ++v) {
        const Floats value = load(elements(slot, values) + first + v * lanes, count);
        UNROLLED for (int h = 0; h < Heads; ++h) {
          totals[h][v] = multiply_add(value, splat(shares_[h][slot]), totals[h][v]);
        }
      }
    }
    UNROLLED for (int h = 0; h < Heads; ++h) {
      UNROLLED for (int v = 0; v < Vectors; ++v) {
        float* out = out_ + h * size_ + first + v * lanes;
        write(out, multiply_add(load(out, count), splat(kept_[h]), totals[h][v]), count);
      }
    }
  }

  const Attention& job_;
  const SlotBlock& block_;
  const uint64_t size_;  // of a value
  const uint64_t key_head_;
  const uint64_t value_head_;
  const float* const query_;
  float* const out_;
  alignas(Floats) float shares_[Heads][block_slots];
  alignas(Floats) float value_scales_[block_slots];
  float kept_[Heads];  // how much of the earlier sum stays
};

template <class Element>
void attend_block(const Attention& job, const SlotBlock& block, uint64_t token, Range heads,
                  Softmax* softmaxes) {
  uint64_t head = heads.begin;
  const auto take = [&]<int Heads>() {
    for (; head + Heads <= heads.end; head += Heads) {
      BlockStep<Element, Heads>(job, block, token, head).run(softmaxes + (head - heads.begin));
    }
  };
  if constexpr (lanes == 16) take.template operator()<4>();
  if constexpr (lanes >= 8) take.template operator()<2>();
  take.template operator()<1>();
}

void finish_head(const Attention& job, uint64_t token, uint64_t head, float total) {
  const uint64_t size = job.value_size;
  float* out = row_of(job.out, token) + head * size;
  const float* gates = row_of(job.query, token) + head * job.query_step() + size;
  for (uint64_t i = 0; i < size; i += lanes) {
    const Floats x = load(out + i, size - i) / total;
    write(out + i, job.gated ? times_sigmoid(x, load(gates + i, size - i)) : x, size - i);
  }
}

template <class Slots>
void attend_to(const Attention& job, Range tokens, Range heads) {
  Slots visible[most_attending_tokens];
  Softmax softmaxes[most_attending_tokens][most_attending_heads];
  for (uint64_t t = 0; t < tokens.size(); ++t) {
    visible[t] = Slots(job, tokens.begin + t, heads.begin / (job.heads / job.kv_heads));
    std::fill_n(row_of(job.out, tokens.begin + t) + heads.begin * job.value_size,
                heads.size() * job.value_size, 0.0F);
    for (uint64_t h = 0; h < heads.size() && is_given(job.sinks); ++h) {
      softmaxes[t][h] = {row_of(job.sinks, 0)[heads.begin + h], 1};
    }
  }
  // Neighbouring tokens mostly see the same block, which then stays in the cache.
  const auto step =
      job.pages.cache.type == SPW_TYPE_KV_Q8 ? attend_block<int8_t> : attend_block<int16_t>;
  SlotBlock block;
  for (bool more = true; more;) {
    more = false;
    for (uint64_t t = 0; t < tokens.size(); ++t) {
      if (!visible[t].next(job, block)) continue;
      step(job, block, tokens.begin + t, heads, softmaxes[t]);
      more = true;
    }
  }
  for (uint64_t t = 0; t < tokens.size(); ++t) {
    for (uint64_t h = 0; h < heads.size() && !visible[t].is_padding(); ++h) {
      const float total = softmaxes[t][h].total;
      if (total != 0) finish_head(job, tokens.begin + t, heads.begin + h, total);
    }
  }
}

}  // namespace

void attend(const Attention& job, Range tokens, Range heads) {
  if (job.compressed) return attend_to<WindowAndEntries>(job, tokens, heads);
  attend_to<VisibleSlots>(job, tokens, heads);
}

}  // namespace cpu::ISA
