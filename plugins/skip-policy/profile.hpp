// What `spillway calibrate` measured. docs/skipping.md has the format.
#pragma once

#include <string>
#include <vector>

#include "spillway/skip.h"

namespace skip {

class Profile {
 public:
  explicit Profile(std::string path);

  // The last point whose perplexity is at most `percent` above the whole model's. Points count
  // from 1; 0 skips nothing.
  size_t point_within(double percent) const;
  // Refuses another model, and a point that the profile lacks.
  void advise(size_t point, const spw_skip_view& view, spw_skip_advice& advice) const;

 private:
  struct Point {
    uint64_t blocks = 0;  // from the start of the ranking
    double perplexity = 0;
    double kl_divergence = 0;
    double top_agreement = 0;
  };

  void parse(const std::string& text);
  [[noreturn]] void refuse(const std::string& cause) const;

  std::string path_;
  std::string model_;
  std::string fingerprint_;
  double full_perplexity_ = 0;
  std::vector<spw_block> ranking_;
  std::vector<Point> points_;
};

}  // namespace skip
