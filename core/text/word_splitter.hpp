#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace spillway {

// Cuts text into the words that byte-level BPE encodes one by one, by the rules of one family.
class WordSplitter {
 public:
  // Refuses a family that it does not know.
  explicit WordSplitter(std::string_view family);
  ~WordSplitter();

  // The words cover the text. A run of bytes that are not UTF-8 is a word of its own.
  std::vector<std::string_view> split(std::string_view text) const;

  // A word that is a token skips the merges, which may not be able to build it.
  bool prefers_whole_words() const { return prefers_whole_words_; }
  bool adds_bos() const { return adds_bos_; }
  // The text is to be put in Normalization Form C first.
  bool composes() const { return composes_; }
  // As in tiktoken, any two tokens that spell a third are joined, the lowest id first. A
  // converter's list of merges only comes close to that.
  bool merges_by_id() const { return merges_by_id_; }

 private:
  class Pattern;
  std::vector<Pattern> patterns_;
  bool prefers_whole_words_ = false;
  bool adds_bos_ = false;
  bool composes_ = false;
  bool merges_by_id_ = false;
};

}  // namespace spillway
