// A few tokens stream through the weights and unpack them in registers. More tokens share a
// panel of weights that is unpacked into the L1 cache. Both add the same numbers in the same order.
#include "functions.hpp"

#if ISA_LANES == 4
#include "unpack_portable.hpp"
#else
#include "unpack_levels.hpp"
#include "unpack_linear.hpp"
#include "unpack_points.hpp"
#endif

namespace cpu::ISA {
namespace {

// The lanes are summed after each stretch of chunks, so that a panel's stretch fits the L1 cache.
constexpr uint64_t stretch_chunks = 4;
constexpr uint64_t stretch_slices = stretch_chunks * chunk_slices;
// The hardware's prefetcher runs only so far ahead in each 4 KiB page, so a core reads faster from
// several places at once. It also starts slowly on each page.
constexpr int streams = 4;
constexpr uint64_t prefetch_bytes = 512;
// The L2 cache can wait for more lines at once than the L1, so it is asked earlier.
constexpr uint64_t early_prefetch_bytes = 2048;

using Panel = Slice[panel_rows][stretch_slices];
using PanelSums = FourFloats[panel_rows / 4];

template <class Element>
const Element* packed_token(const Projection& job, uint64_t token) {
  const uint64_t skipped = std::is_same_v<Element, Slice> ? job.layout.float_bytes : 0;
  const uint64_t row = job.in_rows != nullptr ? job.in_rows[token] : token;
  return reinterpret_cast<const Element*>(static_cast<const std::byte*>(job.in.data) +
                                          row * job.layout.token_bytes() + skipped);
}

ALWAYS_INLINE void deliver(const Projection& job, uint64_t token, uint64_t row, float product) {
  float& out = row_of(job.out, job.out_rows != nullptr ? job.out_rows[token] : token)[row];
  product *= job.scale;
  if (job.bias.type != SPW_TYPE_ABSENT) product += row_of(job.bias, 0)[row];
  out = job.accumulate ? out + product : product;
}

// Evenly spaced rows, which are read side by side.
struct StridedRows {
  uint64_t first;
  uint64_t step;
  uint64_t count;
};

// Up to `Rows` rows as whole chunks: a last one that is short is read from a copy padded with
// zeros.
template <class Block, int Rows, Level level>
class Chunks {
 public:
  static constexpr uint64_t blocks = chunk_columns / Block::weights;
  static constexpr uint64_t chunk_bytes = blocks * sizeof(Block);

  // Reading fetches what lies `ahead` bytes further on into the cache at `level`.
  Chunks(const spw_operand& weights, uint64_t ahead)
      : weights_(weights),
        ahead_(ahead),
        whole_(weights.columns / chunk_columns),
        tail_bytes_(weights.columns % chunk_columns / Block::weights * sizeof(Block)) {
    if (blocks > 1 && tail_bytes_ > 0) std::memset(tails_, 0, sizeof tails_);
  }

  uint64_t count() const { return whole_ + (tail_bytes_ > 0 ? 1 : 0); }

  // Calls `use(slice, row, index)` for the slices of the stretch that starts at chunk `first`.
  template <class Use>
  ALWAYS_INLINE void unpack_stretch(StridedRows rows, uint64_t first, Use use) {
    const uint64_t end = std::min(first + stretch_chunks, count());
    const std::byte* start = row_of<const std::byte>(weights_, rows.first);
    const uint64_t gap = rows.step * weights_.stride;
    // Early, because a load that spans several recent stores has to wait for them.
    for (uint64_t r = 0; blocks > 1 && end > whole_ && r < rows.count; ++r) {
      copy_tail(tails_ + r * chunk_bytes, start + r * gap + whole_ * chunk_bytes);
    }
    for (uint64_t chunk = first; chunk < end; ++chunk) {
      const bool tail = blocks > 1 && chunk == whole_;
      const std::byte* place = start + chunk * chunk_bytes;
      const std::byte* source = tail ? tails_ : place;
      const uint64_t source_gap = tail ? chunk_bytes : gap;
      for (uint64_t r = 0; r < rows.count; ++r) {
        prefetch<level>(place + r * gap, ahead_, chunk_bytes);
        if constexpr (level == Level::l1) {
          prefetch<Level::l2>(place + r * gap, early_prefetch_bytes, chunk_bytes);
        }
        UNROLLED for (int i = 0; i < chunk_slices; ++i) {
          use(unpack(reinterpret_cast<const Block*>(source + r * source_gap), i), r,
              (chunk - first) * chunk_slices + i);
        }
      }
    }
  }

 private:
  // In overlapping pieces, because a memcpy of unknown length costs as much as several chunks.
  ALWAYS_INLINE void copy_tail(std::byte* to, const std::byte* from) const {
    constexpr uint64_t step = sizeof(FourFloats);
    static_assert(sizeof(Block) >= step);
    for (uint64_t i = 0; i < tail_bytes_; i += step) {
      const uint64_t at = std::min(i, tail_bytes_ - step);
      std::memcpy(to + at, from + at, step);
    }
  }

  spw_operand weights_;
  uint64_t ahead_;
  uint64_t whole_;
  uint64_t tail_bytes_;
  alignas(cache_line_bytes) std::byte tails_[Rows * chunk_bytes];
};

// For at most `Tokens` tokens. The rows are cut into streams, which advance together.
template <class Block, int Tokens>
[[gnu::flatten, gnu::noinline]] void project_few(const Projection& job, Range tokens, Range rows) {
  Chunks<Block, streams, Level::l1> chunks(job.weights, prefetch_bytes);
  const Slice* in[Tokens];
  for (int t = 0; t < Tokens; ++t) {
    in[t] = packed_token<Slice>(job, std::min(tokens.begin + t, tokens.end - 1));
  }
  const uint64_t stream_rows = (rows.size() + streams - 1) / streams;
  StridedRows strided{rows.begin, stream_rows, streams};
  for (; strided.first < rows.begin + stream_rows; ++strided.first) {
    while (strided.first + (strided.count - 1) * strided.step >= rows.end) --strided.count;
    FourFloats products[Tokens][streams / 4] = {};
    for (uint64_t first = 0; first < chunks.count(); first += stretch_chunks) {
      Floats totals[Tokens][streams];
      UNROLLED for (int t = 0; t < Tokens; ++t) {
        UNROLLED for (Floats& total : totals[t]) total = Floats{};
      }
      chunks.unpack_stretch(strided, first, [&](const Slice& weights, uint64_t r, uint64_t i) {
        UNROLLED for (int t = 0; t < Tokens; ++t) {
          totals[t][r] =
              add_product<quants_of<Block>>(totals[t][r], weights, in[t][first * chunk_slices + i]);
        }
      });
      for (int t = 0; t < Tokens; ++t) {
        for (int r = 0; r < streams; r += 4) {
          const Floats* four = totals[t] + r;
          products[t][r / 4] += sums(four[0], four[1], four[2], four[3]);
        }
      }
    }
    for (uint64_t t = 0; t < std::min<uint64_t>(Tokens, tokens.size()); ++t) {
      for (uint64_t r = 0; r < strided.count; ++r) {
        deliver(job, tokens.begin + t, strided.first + r * strided.step, products[t][r / 4][r % 4]);
      }
    }
  }
}

template <class Block>
[[gnu::flatten]] void unpack_panel(const spw_operand& weights, Range rows, uint64_t first,
                                   Panel& panel) {
  Chunks<Block, 1, Level::l2> chunks(weights, panel_rows * weights.stride);
  for (uint64_t row = rows.begin; row < rows.end; ++row) {
    chunks.unpack_stretch({row, 1, 1}, first, [&](const Slice& slice, uint64_t, uint64_t i) {
      panel[row - rows.begin][i] = slice;
    });
  }
}

template <Quants quants, int Tokens>
[[gnu::flatten, gnu::noinline]] void multiply_panel(const Panel& panel, uint64_t rows,
                                                    uint64_t slices, const Slice* const* in,
                                                    uint64_t first, PanelSums* out) {
  for (uint64_t row = 0; row < rows; row += 4) {
    Floats totals[Tokens][4] = {};
    for (uint64_t i = 0; i < slices; ++i) {
      UNROLLED for (int t = 0; t < Tokens; ++t) {
        UNROLLED for (int r = 0; r < 4; ++r) {
          totals[t][r] = add_product<quants>(totals[t][r], panel[row + r][i], in[t][first + i]);
        }
      }
    }
    UNROLLED for (int t = 0; t < Tokens; ++t) {
      out[t][row / 4] += sums(totals[t][0], totals[t][1], totals[t][2], totals[t][3]);
    }
  }
}

template <Quants quants>
[[gnu::noinline]] void project_many(const Projection& job, Range tokens, Range all_rows,
                                    void (*unpack_rows)(const spw_operand&, Range, uint64_t,
                                                        Panel&)) {
  constexpr int together = lanes == 16 ? 2 : 1;
  const uint64_t slices = job.layout.slice_bytes / sizeof(Slice);
  Panel panel;
  PanelSums products[batch_tokens];
  const Slice* in[batch_tokens];
  for (uint64_t t = 0; t < tokens.size(); ++t) in[t] = packed_token<Slice>(job, tokens.begin + t);
  for (uint64_t begin = all_rows.begin; begin < all_rows.end; begin += panel_rows) {
    const Range rows{begin, std::min(begin + panel_rows, all_rows.end)};
    std::memset(products, 0, tokens.size() * sizeof(PanelSums));
    for (uint64_t row = rows.size(); row % 4 != 0; ++row) std::memset(panel[row], 0, sizeof *panel);
    for (uint64_t first = 0; first < slices; first += stretch_slices) {
      unpack_rows(job.weights, rows, first / chunk_slices, panel);
      const uint64_t count = std::min(stretch_slices, slices - first);
      for (uint64_t t = 0; t < tokens.size();) {
        const bool several = tokens.size() - t >= together;
        (several
             ? multiply_panel<quants, together>
             : multiply_panel<quants, 1>)(panel, rows.size(), count, in + t, first, products + t);
        t += several ? together : 1;
      }
    }
    for (uint64_t t = 0; t < tokens.size(); ++t) {
      for (uint64_t r = 0; r < rows.size(); ++r) {
        deliver(job, tokens.begin + t, begin + r, products[t][r / 4][r % 4]);
      }
    }
  }
}

// Up to four rows of a float format.
template <class Block, int Tokens>
[[gnu::flatten, gnu::noinline]] void multiply_floats(const Projection& job, uint64_t token,
                                                     Range rows) {
  const uint64_t columns = job.weights.columns;
  const Block* weights[4];
  const float* in[Tokens];
  for (uint64_t r = 0; r < 4; ++r) {
    weights[r] = row_of<const Block>(job.weights, std::min(rows.begin + r, rows.end - 1));
  }
  for (int t = 0; t < Tokens; ++t) in[t] = packed_token<float>(job, token + t);
  Floats totals[Tokens][4] = {};
  const auto step = [&](uint64_t i, uint64_t count) {
    UNROLLED for (int r = 0; r < 4; ++r) {
      if (Tokens == 1) prefetch(weights[r] + i, 4 * job.weights.stride, 1);
      const Floats w = load(weights[r] + i, count);
      UNROLLED for (int t = 0; t < Tokens; ++t) {
        totals[t][r] = multiply_add(w, load(in[t] + i), totals[t][r]);
      }
    }
  };
  uint64_t i = 0;
  for (; i + lanes <= columns; i += lanes) step(i, lanes);
  if (i < columns) step(i, columns - i);
  UNROLLED for (int t = 0; t < Tokens; ++t) {
    const FourFloats products = sums(totals[t][0], totals[t][1], totals[t][2], totals[t][3]);
    for (uint64_t r = 0; r < rows.size(); ++r) deliver(job, token + t, rows.begin + r, products[r]);
  }
}

template <class Block>
void project_floats(const Projection& job, Range tokens, Range rows) {
  constexpr int together = lanes == 16 ? 4 : 3;
  for (uint64_t panel = rows.begin; panel < rows.end; panel += panel_rows) {
    const uint64_t end = std::min(panel + panel_rows, rows.end);
    for (uint64_t token = tokens.begin; token < tokens.end;) {
      const bool several = tokens.end - token >= together;
      for (uint64_t row = panel; row < end; row += 4) {
        (several ? multiply_floats<Block, together>
                 : multiply_floats<Block, 1>)(job, token, {row, std::min(row + 4, end)});
      }
      token += several ? together : 1;
    }
  }
}

}  // namespace

void project(const Projection& job, Range tokens, Range rows) {
  spw::with_format(job.weights.type, [&]<class Block>(Block) {
    if constexpr (!Block::quantised) {
      project_floats<Block>(job, tokens, rows);
    } else {
      // Where unpacking takes most of the time, the panel costs little more.
      if constexpr (lanes > 4) {
        if (tokens.size() == 1) return project_few<Block, 1>(job, tokens, rows);
      }
      if constexpr (lanes > 4 && !requires { typename Block::Codebook; }) {
        if (tokens.size() == 2) return project_few<Block, 2>(job, tokens, rows);
        if (tokens.size() <= 4) return project_few<Block, 4>(job, tokens, rows);
      }
      project_many<quants_of<Block>>(job, tokens, rows, unpack_panel<Block>);
    }
  });
}

}  // namespace cpu::ISA
