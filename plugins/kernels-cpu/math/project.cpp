// A few tokens stream through the weights and unpack them in registers. More tokens share a
// panel of weights that is unpacked into the L1 cache. Both add the same numbers in the same order.
#include <array>
#include <utility>

#include "functions.hpp"

#if ISA_LANES == 4
#include "unpack_portable.hpp"
#else
#include "unpack_levels.hpp"
#include "unpack_linear.hpp"
#include "unpack_points.hpp"
#endif
#ifdef __AVX512VBMI__
#include "unpack_points_vbmi.hpp"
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

constexpr uint64_t few_tokens = 4;

using Panel = Slice[panel_rows][stretch_slices];
using PanelSums = FourFloats[panel_rows / 4];

template <class Element>
const Element* packed_token(const Projection& job, uint64_t token) {
  const uint64_t skipped = std::is_same_v<Element, Slice> ? job.layout.float_bytes : 0;
  const uint64_t row = job.in_rows != nullptr ? job.in_rows[token] : token;
  return reinterpret_cast<const Element*>(static_cast<const std::byte*>(job.in.data) +
                                          row * job.layout.token_bytes() + skipped);
}

// Evenly spaced rows, which are read side by side.
struct StridedRows {
  uint64_t first;
  uint64_t step;
  uint64_t count;
};

// A token's products with up to four rows.
ALWAYS_INLINE void deliver(const Projection& job, uint64_t token, StridedRows rows,
                           FourFloats products) {
  float* out = row_of(job.out, job.out_rows != nullptr ? job.out_rows[token] : token);
  const auto finish = [&]<class Value>(uint64_t row, Value product) {
    if (is_given(job.bias)) product += read<Value>(row_of(job.bias, 0) + row);
    write(out + row, job.accumulate ? read<Value>(out + row) + product : product);
  };
  products *= job.scale;
  if (rows.step == 1 && rows.count == 4) return finish(rows.first, products);
  for (uint64_t r = 0; r < rows.count; ++r) finish(rows.first + r * rows.step, float{products[r]});
}

// Up to `Rows` rows as whole chunks: a last one that is short is read from a copy padded with
// zeros.
template <class Block, int Rows>
class Chunks {
 public:
  static constexpr uint64_t blocks = chunk_columns / Block::weights;
  static constexpr uint64_t chunk_bytes = blocks * sizeof(Block);

  explicit Chunks(const spw_operand& weights)
      : weights_(weights),
        whole_(weights.columns / chunk_columns),
        tail_bytes_(weights.columns % chunk_columns / Block::weights * sizeof(Block)) {
    if (blocks > 1 && tail_bytes_ > 0) std::memset(tails_, 0, sizeof tails_);
  }

  uint64_t count() const { return whole_ + (tail_bytes_ > 0 ? 1 : 0); }

  // Calls `use(slice, row, index)` for the slices of the stretch that starts at chunk `first`.
  template <bool unroll_rows = false, class Use>
  ALWAYS_INLINE void unpack_stretch(StridedRows rows, uint64_t first, Use use) {
    const uint64_t end = std::min(first + stretch_chunks, count());
    const std::byte* start = row_of<const std::byte>(weights_, rows.first);
    const uint64_t gap = rows.step * weights_.stride;
    // Early, because a load that spans several recent stores has to wait for them.
    for (uint64_t r = 0; blocks > 1 && end > whole_ && r < rows.count; ++r) {
      copy_tail(tails_ + r * chunk_bytes, start + r * gap + whole_ * chunk_bytes);
    }
    Prepared<Block> prepared[stretch_chunks][Rows][chunk_slices];
    if constexpr (two_stages<Block>) {
      for (uint64_t r = 0; r < rows.count; ++r) {
        prepare_chunks(reinterpret_cast<const Block*>(start + r * gap), {first, end},
                       [&](uint64_t chunk) { return prepared[chunk - first][r]; });
      }
    }
    for (uint64_t chunk = first; chunk < end; ++chunk) {
      const bool tail = blocks > 1 && chunk == whole_;
      const std::byte* place = start + chunk * chunk_bytes;
      const std::byte* source = tail ? tails_ : place;
      const uint64_t source_gap = tail ? chunk_bytes : gap;
      const auto unpack_row = [&](uint64_t r) {
        if constexpr (Rows == streams) {
          prefetch<Level::l1>(place + r * gap, prefetch_bytes, chunk_bytes);
          prefetch<Level::l2>(place + r * gap, early_prefetch_bytes, chunk_bytes);
        }
        UNROLLED for (int i = 0; i < chunk_slices; ++i) {
          const auto* at = reinterpret_cast<const Block*>(source + r * source_gap);
          const uint64_t index = (chunk - first) * chunk_slices + i;
          if constexpr (two_stages<Block>) {
            use(unpack(at, i, prepared[chunk - first][r][i]), r, index);
          } else {
            use(unpack(at, i), r, index);
          }
        }
      };
      if constexpr (unroll_rows) {
        UNROLLED for (uint64_t r = 0; r < Rows; ++r) {
          if (r == rows.count) break;
          unpack_row(r);
        }
      } else {
        for (uint64_t r = 0; r < rows.count; ++r) unpack_row(r);
      }
    }
  }

 private:
  // `place(chunk)` takes the chunk's slices.
  template <class Place>
  ALWAYS_INLINE static void prepare_chunks(const Block* row, Range chunks, Place place) {
    if constexpr (prepared_in_pairs<Block>) {
      static_assert(stretch_chunks % 2 == 0);
      for (uint64_t chunk = chunks.begin; chunk < chunks.end; chunk += 2) {
        // A last chunk that has no partner is its own.
        const Block& partner = row[std::min(chunk + 1, chunks.end - 1)];
        prepare(row[chunk], partner, *place(chunk), *place(chunk + 1));
      }
    } else {
      for (uint64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
        UNROLLED for (int i = 0; i < chunk_slices; ++i) prepare(row[chunk], i, place(chunk)[i]);
      }
    }
  }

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
  uint64_t whole_;
  uint64_t tail_bytes_;
  alignas(cache_line_bytes) std::byte tails_[Rows * chunk_bytes];
};

// For at most `Tokens` tokens. The rows are cut into streams, which advance together.
template <class Block, uint64_t Tokens>
[[gnu::flatten, gnu::noinline]] void project_few(const Projection& job, Range tokens, Range rows) {
  constexpr Quants quants = quants_of<Block>;
  // This keeps the totals in registers. It is a loss where a row's code is long.
  constexpr bool unroll_rows = Tokens == 1 && (lanes == 16 || !two_stages<Block>);
  Chunks<Block, streams> chunks(job.weights);
  const uint64_t count = Tokens == 1 ? 1 : tokens.size();
  const Slice* in[Tokens];
  Floats totals[streams][Tokens];
  FourFloats products[Tokens];
  UNROLLED for (uint64_t t = 0; t < Tokens; ++t) {
    in[t] = packed_token<Slice>(job, std::min(tokens.begin + t, tokens.end - 1));
    UNROLLED for (Floats* of_row : totals) of_row[t] = Floats{};
    products[t] = FourFloats{};
  }
  const uint64_t stream_rows = (rows.size() + streams - 1) / streams;
  StridedRows strided{rows.begin, stream_rows, streams};
  for (; strided.first < rows.begin + stream_rows; ++strided.first) {
    while (strided.first + (strided.count - 1) * strided.step >= rows.end) --strided.count;
    for (uint64_t first = 0; first < chunks.count(); first += stretch_chunks) {
      chunks.template unpack_stretch<unroll_rows>(
          strided, first, [&](const auto& weights, uint64_t r, uint64_t i) {
            const uint64_t at = first * chunk_slices + i;
            if constexpr (Tokens == 1) {
              totals[r][0] = add_product<quants>(totals[r][0], weights, in[0][at]);
            } else {
              const Slice& slice = as_slice<quants>(weights);
              UNROLLED for (uint64_t t = 0; t < Tokens; ++t) {
                if (t >= 2 && t >= count) break;
                totals[r][t] = add_product<quants>(totals[r][t], slice, in[t][at]);
              }
            }
          });
      for (uint64_t t = 0; t < count; ++t) {
        products[t] += sums(totals[0][t], totals[1][t], totals[2][t], totals[3][t]);
        UNROLLED for (Floats* of_row : totals) of_row[t] = Floats{};
      }
    }
    for (uint64_t t = 0; t < count; ++t) {
      deliver(job, tokens.begin + t, strided, products[t]);
      products[t] = FourFloats{};
    }
  }
}

template <class Block>
[[gnu::flatten]] void unpack_panel(const spw_operand& weights, Range rows, uint64_t first,
                                   Panel& panel) {
  Chunks<Block, 1> chunks(weights);
  for (uint64_t row = rows.begin; row < rows.end; ++row) {
    chunks.unpack_stretch({row, 1, 1}, first, [&](const auto& unpacked, uint64_t, uint64_t i) {
      // By its members, since GCC would copy the whole through the stack, 16 bytes at a time.
      const Slice& slice = as_slice<quants_of<Block>>(unpacked);
      Slice& kept = panel[row - rows.begin][i];
      UNROLLED for (int k = 0; k < 4; ++k) kept.planes[k] = slice.planes[k];
      kept.scales = slice.scales;
      if constexpr (quants_of<Block>.zero == Zero::offsets) kept.shifts = slice.shifts;
    });
  }
}

// What the formats that share a kernel differ in.
struct PanelFormat {
  void (*unpack_rows)(const spw_operand&, Range, uint64_t, Panel&);
  float bias;
};

// Fetches the next panel a few lines at a time, so that the memory works while this one is
// multiplied.
class PanelFetcher {
 public:
  PanelFetcher(const spw_operand& weights, Range rows, uint64_t steps)
      : start_(row_of<const std::byte>(weights, rows.begin)),
        bytes_(rows.size() * weights.stride),
        step_bytes_(bytes_ / steps + 1) {}

  ALWAYS_INLINE void step() {
    due_ = std::min(due_ + step_bytes_, bytes_);
    for (; done_ < due_; done_ += cache_line_bytes) prefetch(start_, done_, 1);
  }

 private:
  const std::byte* start_;
  uint64_t bytes_;
  uint64_t step_bytes_;
  uint64_t due_ = 0;
  uint64_t done_ = 0;
};

// A stretch of a panel, from slice `first` of each token.
struct Stretch {
  const Panel& panel;
  uint64_t rows;
  uint64_t first;
  uint64_t slices;
  float bias;
};

// The rows and tokens whose sums are in registers together. Signed bytes go a row at a time, so
// that four tokens share the row's magnitudes.
template <Width width>
constexpr int tile_rows = width == Width::with_sign&& lanes == 8 ? 1 : 4;
template <Width width>
constexpr uint64_t tile_tokens = lanes == 16 ? 2 : 4 / tile_rows<width>;

template <Width width, Zero zero, int Tokens>
[[gnu::flatten, gnu::noinline]] void multiply_panel(const Stretch& stretch, const Slice* const* in,
                                                    PanelSums* out, PanelFetcher& fetcher) {
  constexpr int together = tile_rows<width>;
  const Floats minus_bias = splat(-stretch.bias);
  for (uint64_t row = 0; row < stretch.rows; row += 4) {
    fetcher.step();
    Floats totals[Tokens][4] = {};
    UNROLLED for (int part = 0; part < 4; part += together) {
      for (uint64_t i = 0; i < stretch.slices; ++i) {
        UNROLLED for (int t = 0; t < Tokens; ++t) {
          const Slice& token = in[t][stretch.first + i];
          // Sums that start here have the bias taken out of them at no cost.
          const Ints start = zero == Zero::bias
                                 ? __builtin_convertvector(token.shifts * minus_bias, Ints)
                                 : Ints{};
          UNROLLED for (int r = part; r < part + together; ++r) {
            const Slice& weights = stretch.panel[row + r][i];
            const Floats dots = to_floats(dot_groups<width>(weights, token, start));
            totals[t][r] = add_scaled<zero>(totals[t][r], dots, weights, token);
          }
        }
      }
    }
    UNROLLED for (int t = 0; t < Tokens; ++t) {
      out[t][row / 4] += sums(totals[t][0], totals[t][1], totals[t][2], totals[t][3]);
    }
  }
}

template <Width width, Zero zero>
[[gnu::noinline]] void project_many(const Projection& job, Range tokens, Range all_rows,
                                    PanelFormat format) {
  constexpr uint64_t together = tile_tokens<width>;
  constexpr auto by_tokens = []<size_t... Less>(std::index_sequence<Less...>) {
    return std::array{multiply_panel<width, zero, Less + 1>...};
  }
  (std::make_index_sequence<together>());
  const uint64_t slices = job.layout.slice_bytes / sizeof(Slice);
  const uint64_t steps = (slices + stretch_slices - 1) / stretch_slices *
                         ((tokens.size() + together - 1) / together) * (panel_rows / 4);
  const auto panel_from = [&](uint64_t begin) {
    return Range{begin, std::min(begin + panel_rows, all_rows.end)};
  };
  Panel panel;
  PanelSums products[batch_tokens];
  const Slice* in[batch_tokens];
  for (uint64_t t = 0; t < tokens.size(); ++t) in[t] = packed_token<Slice>(job, tokens.begin + t);
  PanelFetcher(job.weights, panel_from(all_rows.begin), 1).step();
  for (Range rows = panel_from(all_rows.begin); rows.size() > 0; rows = panel_from(rows.end)) {
    PanelFetcher fetcher(job.weights, panel_from(rows.end), steps);
    std::memset(products, 0, tokens.size() * sizeof(PanelSums));
    for (uint64_t row = rows.size(); row % 4 != 0; ++row) std::memset(panel[row], 0, sizeof *panel);
    for (uint64_t first = 0; first < slices; first += stretch_slices) {
      format.unpack_rows(job.weights, rows, first / chunk_slices, panel);
      const Stretch stretch{panel, rows.size(), first, std::min(stretch_slices, slices - first),
                            format.bias};
      for (uint64_t t = 0; t < tokens.size(); t += together) {
        by_tokens[std::min(together, tokens.size() - t) - 1](stretch, in + t, products + t,
                                                             fetcher);
      }
    }
    for (uint64_t t = 0; t < tokens.size(); ++t) {
      for (uint64_t r = 0; r < rows.size(); r += 4) {
        deliver(job, tokens.begin + t, {rows.begin + r, 1, std::min<uint64_t>(4, rows.size() - r)},
                products[t][r / 4]);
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
    deliver(job, token + t, {rows.begin, 1, rows.size()},
            sums(totals[t][0], totals[t][1], totals[t][2], totals[t][3]));
  }
}

template <class Block>
void project_floats(const Projection& job, Range tokens, Range rows) {
  constexpr uint64_t together = lanes == 16 ? 4 : 3;
  constexpr std::array by_tokens{multiply_floats<Block, 1>, multiply_floats<Block, 2>,
                                 multiply_floats<Block, 3>, multiply_floats<Block, together>};
  for (uint64_t panel = rows.begin; panel < rows.end; panel += panel_rows) {
    const uint64_t end = std::min(panel + panel_rows, rows.end);
    for (uint64_t token = tokens.begin; token < tokens.end; token += together) {
      const auto multiply = by_tokens[std::min(together, tokens.end - token) - 1];
      for (uint64_t row = panel; row < end; row += 4) {
        multiply(job, token, {row, std::min(row + 4, end)});
      }
    }
  }
}

}  // namespace

void project(const Projection& job, Range tokens, Range rows) {
  spw::with_format(job.weights.type, [&]<class Block>(Block) {
    if constexpr (!Block::quantised) {
      project_floats<Block>(job, tokens, rows);
    } else {
      if constexpr (lanes > 4) {
        if (tokens.size() == 1) return project_few<Block, 1>(job, tokens, rows);
      }
      // Where unpacking takes most of the time, the panel is no slower.
      if constexpr (lanes > 4 && !two_stages<Block>) {
        if (tokens.size() <= few_tokens) return project_few<Block, few_tokens>(job, tokens, rows);
      }
      constexpr Quants quants = quants_of<Block>;
      project_many<quants.width, quants.zero>(job, tokens, rows,
                                              {unpack_panel<Block>, quants.bias});
    }
  });
}

}  // namespace cpu::ISA
