// A folded file stands for a larger one in which long stretches repeat, and leaves those out.
// `synth --fold` writes one, and a simulated drive serves the whole.
//
// It starts with a table, padded to whole pages: the mark, the whole file's size, the number of
// folds, and each fold's three numbers, all as 64-bit little-endian integers. Then come the bytes
// that no fold covers, in their order.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "spillway/plugin.hpp"
#include "spillway/posix.hpp"

namespace spw {

inline constexpr std::string_view folded_mark = "spillway fold v1";

// The `bytes` from `offset` repeat the `period` bytes before them. All three are whole pages.
struct Fold {
  uint64_t offset;
  uint64_t bytes;
  uint64_t period;
};

class Folds {
 public:
  static constexpr uint64_t most_folds = 1 << 16;
  static constexpr uint64_t most_bytes = uint64_t{1} << 50;

  // Where a byte of the whole file is stored, and how many follow it there in order.
  struct Place {
    uint64_t offset;
    uint64_t bytes;
    bool repeated;
  };

  // Of a file that is stored as it is.
  explicit Folds(uint64_t bytes = 0) : whole_bytes_(bytes) {}

  // `folds` are in order, and none reaches into the period of the next. Errors name `path`.
  Folds(const std::string& path, uint64_t whole_bytes, std::vector<Fold> folds)
      : whole_bytes_(whole_bytes),
        table_bytes_(round_up(head_bytes + folds.size() * sizeof(Fold), page_bytes)),
        folds_(std::move(folds)) {
    require(path, whole_bytes <= most_bytes && folds_.size() <= most_folds);
    uint64_t end = 0;
    for (const auto& [offset, bytes, period] : folds_) {
      require(path, (offset | bytes | period) % page_bytes == 0 && period > 0);
      require(path, offset >= end && offset - end >= period);
      require(path, offset <= whole_bytes && bytes <= whole_bytes - offset);
      end = offset + bytes;
      left_out_.push_back(left_out_.back() + bytes);
    }
  }

  // Of a stored file, folded or not. `read(offset, count, out)` reads it.
  template <class Read>
  static Folds of(const std::string& path, uint64_t stored_bytes, const Read& read) {
    std::string head(head_bytes, '\0');
    if (stored_bytes >= head_bytes) read(0, head_bytes, reinterpret_cast<std::byte*>(head.data()));
    if (!head.starts_with(folded_mark)) return Folds(stored_bytes);
    uint64_t sizes[2];
    std::memcpy(sizes, head.data() + folded_mark.size(), sizeof sizes);
    const auto [whole_bytes, count] = sizes;
    require(path, count <= std::min(most_folds, (stored_bytes - head_bytes) / sizeof(Fold)));
    std::vector<Fold> folds(count);
    read(head_bytes, count * sizeof(Fold), reinterpret_cast<std::byte*>(folds.data()));
    Folds result(path, whole_bytes, std::move(folds));
    require(path, result.stored_bytes() == stored_bytes);
    return result;
  }

  uint64_t whole_bytes() const { return whole_bytes_; }
  uint64_t stored_bytes() const { return table_bytes_ + whole_bytes_ - left_out_.back(); }

  // Empty for a file that is stored as it is.
  std::string table() const {
    const uint64_t sizes[] = {whole_bytes_, folds_.size()};
    std::string text(folded_mark);
    text.append(reinterpret_cast<const char*>(sizes), sizeof sizes);
    for (const Fold& fold : folds_) text.append(reinterpret_cast<const char*>(&fold), sizeof fold);
    text.resize(table_bytes_);
    return text;
  }

  // Past the last fold there is no limit to `bytes`.
  Place place_of(uint64_t offset) const {
    const auto next = std::ranges::upper_bound(
        folds_, offset, {}, [](const Fold& fold) { return fold.offset + fold.bytes; });
    const uint64_t shift = table_bytes_ - left_out_[next - folds_.begin()];  // may wrap
    if (next == folds_.end()) return {offset + shift, UINT64_MAX, false};
    if (offset < next->offset) return {offset + shift, next->offset - offset, false};
    const uint64_t into = offset - next->offset;
    const uint64_t to_period_end = next->period - into % next->period;
    return {next->offset - to_period_end + shift, std::min(to_period_end, next->bytes - into),
            true};
  }

 private:
  static constexpr uint64_t head_bytes = folded_mark.size() + 2 * sizeof(uint64_t);

  static void require(const std::string& path, bool holds) {
    if (holds) return;
    throw Failure(SPW_BAD_INPUT,
                  path + " is a folded file that is damaged or cut short. Write it again.");
  }

  uint64_t whole_bytes_;
  uint64_t table_bytes_ = 0;
  std::vector<Fold> folds_;
  std::vector<uint64_t> left_out_{0};  // by the first i folds
};

}  // namespace spw
