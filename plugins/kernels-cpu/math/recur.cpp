// One head of Gated DeltaNet or KDA, a token at a time: so a token's bits cannot depend on the
// passes.
#include "../delta_net.hpp"
#include "functions.hpp"
#include "vectors.hpp"

namespace cpu::ISA {
namespace {

// A memory is kept in strips of columns, each in one piece, which stays in the L1 cache between the
// sweep that reads it and the one that changes it.
constexpr int strip_vectors = 4;

class DeltaHead {
 public:
  DeltaHead(const DeltaNet& job, uint64_t head)
      : job_(job),
        head_(head),
        spare_memory_(job.scratch + head * job.head_scratch_floats()),
        query_(spare_memory_ + job.memory_floats()),
        key_(query_ + job.key_size),
        value_(key_ + job.key_size),
        taps_(value_ + job.value_size),
        kept_(taps_ + job.taps.columns * job.head_channels()),
        decays_(job.decay.columns / job.heads) {
    for_each_part([&](uint64_t channel, uint64_t place, uint64_t size) {
      for (uint64_t tap = 0; tap < job.taps.columns; ++tap) {
        float* taps = taps_ + tap * job.head_channels() + place;
        for (uint64_t i = 0; i < size; ++i) taps[i] = row_of(job.taps, channel + i)[tap];
      }
    });
  }

  void run(const spw_delta_segment& segment) {
    const uint64_t floats = job_.memory_floats();
    float* const target = job_.memory(segment.target, head_);
    const float* from = segment.source < 0 ? target : job_.memory(segment.source, head_);
    if (segment.source < 0) std::fill_n(target, floats, 0.0F);
    if (segment.settled == 0 && from != target) std::copy_n(from, floats, target);
    for (int32_t step = 0; step < segment.logged + segment.token_count; ++step) {
      float* to = step < segment.settled ? target : spare_memory_;
      convolve(segment, step);
      remember(job_.inputs(segment, step), from, to);
      from = to;
      if (step >= segment.logged) answer(segment.first_token + step - segment.logged);
      if (segment.snapshot >= 0 && step + 1 == segment.snapshot_after) {
        std::copy_n(to, floats, job_.memory(segment.snapshot, head_));
      }
    }
  }

 private:
  // Calls `use(first channel, place in the scratch, size)` for the query, the key and the value.
  template <class Use>
  void for_each_part(Use use) const {
    const uint64_t size = job_.key_size;
    const uint64_t key_head =
        job_.tiled_heads ? head_ % job_.key_heads : head_ / (job_.heads / job_.key_heads);
    use(key_head * size, 0, size);
    use((job_.key_heads + key_head) * size, size, size);
    use(2 * job_.key_heads * size + head_ * job_.value_size, 2 * size, job_.value_size);
  }

  void convolve(const spw_delta_segment& segment, int64_t step) {
    const float* rows[8];
    for (int64_t tap = 0; tap <= job_.reach(); ++tap) {
      rows[tap] = job_.inputs(segment, step - job_.reach() + tap).mixed;
    }
    for_each_part([&](uint64_t channel, uint64_t place, uint64_t size) {
      for (uint64_t i = 0; i < size; i += lanes) {
        Floats total{};
        for (uint64_t tap = 0; tap < job_.taps.columns; ++tap) {
          const Floats x =
              rows[tap] != nullptr ? load(rows[tap] + channel + i, size - i) : Floats{};
          const Floats factor = load(taps_ + tap * job_.head_channels() + place + i, size - i);
          total = multiply_add(x, factor, total);
        }
        write(query_ + place + i, times_sigmoid(total, total), size - i);
      }
    });
    shorten(query_, 1 / std::sqrt(static_cast<float>(job_.key_size)));
    shorten(key_, 1);
  }

  void shorten(float* vector, float length) const {
    const uint64_t size = job_.key_size;
    const float scale = length / std::sqrt(sum_of_squares(vector, size) + job_.key_epsilon);
    for (uint64_t i = 0; i < size; i += lanes) {
      write(vector + i, load(vector + i, size - i) * scale, size - i);
    }
  }

  void find_kept(const float* decays) {
    const float* bias = row_of(job_.decay_bias, 0) + head_ * decays_;
    const float rate = row_of(job_.rates, 0)[head_];
    for (uint64_t i = 0; i < decays_ && job_.decay_floor != 0; i += lanes) {
      const Floats x = load(decays + i, decays_ - i) + load(bias + i, decays_ - i);
      write(kept_ + i, exponential(times_sigmoid(splat(job_.decay_floor), -rate * x)), decays_ - i);
    }
    for (uint64_t i = 0; i < decays_ && job_.decay_floor == 0; ++i) {
      const double x = double{decays[i]} + bias[i];
      const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
      kept_[i] = static_cast<float>(std::exp(rate * softplus));
    }
  }

  // Leaves the query's reading of the new memory in place of the value.
  void remember(const DeltaInputs& inputs, const float* from, float* to) {
    find_kept(inputs.decay + head_ * decays_);
    strength_ = 1 / (1 + std::exp(-inputs.strength[head_]));
    if (decays_ == 1) return update<false>(from, to);
    update<true>(from, to);
  }

  template <bool ByRow>
  void update(const float* from, float* to) {
    const uint64_t size = job_.value_size;
    uint64_t i = 0;
    for (; i + strip_vectors * lanes <= size; i += strip_vectors * lanes) {
      update_strip<ByRow, strip_vectors>(from, to, i, lanes);
    }
    for (; i < size; i += lanes)
      update_strip<ByRow, 1>(from, to, i, std::min<uint64_t>(size - i, lanes));
  }

  // Each vector has `count` columns.
  template <bool ByRow, int Vectors>
  ALWAYS_INLINE void update_strip(const float* from, float* to, uint64_t first, uint64_t count) {
    const uint64_t rows = job_.key_size;
    float kept = ByRow ? 1 : kept_[0];
    const auto place = [&](uint64_t row, int v) {
      return first * rows + (row * Vectors + v) * count;
    };
    Floats changes[Vectors] = {};
    for (uint64_t row = 0; row < rows; ++row) {
      const Floats key = splat(ByRow ? key_[row] * kept_[row] : key_[row]);
      UNROLLED for (int v = 0; v < Vectors; ++v) {
        changes[v] = multiply_add(load(from + place(row, v), count), key, changes[v]);
      }
    }
    UNROLLED for (int v = 0; v < Vectors; ++v) {
      changes[v] = (load(value_ + first + v * lanes, count) - changes[v] * kept) * strength_;
    }
    Floats readings[Vectors] = {};
    for (uint64_t row = 0; row < rows; ++row) {
      const Floats key = splat(key_[row]);
      const Floats query = splat(query_[row]);
      if (ByRow) kept = kept_[row];
      UNROLLED for (int v = 0; v < Vectors; ++v) {
        const Floats x = multiply_add(changes[v], key, load(from + place(row, v), count) * kept);
        write(to + place(row, v), x, count);
        readings[v] = multiply_add(x, query, readings[v]);
      }
    }
    UNROLLED for (int v = 0; v < Vectors; ++v)
        write(value_ + first + v * lanes, readings[v], count);
  }

  void answer(uint64_t token) const {
    const uint64_t size = job_.value_size;
    const float inverse = inverse_rms(value_, size, job_.epsilon);
    for (uint64_t i = 0; i < size; i += lanes) {
      const Floats gate = load(row_of(job_.gate, token) + head_ * size + i, size - i);
      const Floats x =
          load(value_ + i, size - i) * inverse * load(row_of(job_.norm, 0) + i, size - i);
      write(row_of(job_.out, token) + head_ * size + i,
            x * times_sigmoid(job_.sigmoid_gate ? splat(1) : gate, gate), size - i);
    }
  }

  const DeltaNet& job_;
  const uint64_t head_;
  float* const spare_memory_;  // for the steps that do not settle
  float* const query_;
  float* const key_;
  float* const value_;
  float* const taps_;  // [taps, head_channels]
  float* const kept_;  // of the memory, or of each of its rows
  const uint64_t decays_;
  float strength_ = 0;
};

}  // namespace

void recur(const DeltaNet& job, uint64_t head) {
  DeltaHead delta_head(job, head);
  for (uint64_t i = 0; i < job.segments.rows; ++i) delta_head.run(job.segment(i));
}

}  // namespace cpu::ISA
