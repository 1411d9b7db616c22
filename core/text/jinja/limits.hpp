// A template comes with a model's file, so it is not trusted to end or to stay small.
#pragma once

#include <cstddef>
#include <memory>
#include <vector>

namespace spillway::jinja {

inline constexpr size_t max_source_bytes = size_t{1} << 20U;
inline constexpr size_t max_text_bytes = size_t{32} << 20U;
inline constexpr ptrdiff_t max_held_bytes = ptrdiff_t{160} << 20U;
inline constexpr size_t max_steps = 20'000'000;
// Of expressions, statements, calls and values.
inline constexpr size_t max_depth = 256;
inline constexpr size_t max_arguments = 64;

// Bounds the work and the memory of this thread's values for as long as it lives.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

  // A step is one operation, one element, or 16 bytes that are copied or searched.
  static void spend(size_t steps);
  static void spend_on_bytes(size_t bytes) { spend(1 + bytes / 16); }

  static void hold(size_t bytes);
  static void release(size_t bytes);

 private:
  size_t spent_ = 0;
  ptrdiff_t held_ = 0;
};

// The allocator of whatever a template can make grow.
template <class Item>
struct Budgeted {
  using value_type = Item;

  Budgeted() = default;
  template <class Other>
  Budgeted(const Budgeted<Other>& /*other*/) {}
  bool operator==(const Budgeted&) const = default;

  Item* allocate(size_t count) {
    Budget::hold(count * sizeof(Item));
    return std::allocator<Item>().allocate(count);
  }
  void deallocate(Item* items, size_t count) {
    Budget::release(count * sizeof(Item));
    std::allocator<Item>().deallocate(items, count);
  }
};
template <class Item>
using Vector = std::vector<Item, Budgeted<Item>>;

void check_depth(size_t depth);

// One more level of recursion.
class Descent {
 public:
  explicit Descent(size_t& depth) : depth_(depth) { check_depth(++depth_); }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  size_t& depth_;
};

}  // namespace spillway::jinja
