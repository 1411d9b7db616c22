#include "base/error.hpp"
#include "text/jinja/expression_parser.hpp"
#include "text/jinja/limits.hpp"

namespace spillway::jinja {
namespace {

class StatementParser : ExpressionParser {
 public:
  StatementParser(std::vector<Lexeme> lexemes, size_t& line)
      : ExpressionParser(std::move(lexemes), line) {}

  // Stops inside the tag that starts with one of `closers`, or at the end if there are none.
  Node block(Words closers) {
    const Descent descent(depth_);
    Node result = make(Kind::block, {});
    for (;;) {
      const Lexeme& next = take();
      if (next.kind == Lexeme::Kind::text) {
        adopt(result, make(Kind::constant, Text(next.text)));
        continue;
      }
      if (next.kind == Lexeme::Kind::end) {
        if (closers.size() != 0) refuse("'{}' is missing", *closers.begin());
        return result;
      }
      if (next.kind == Lexeme::Kind::statement && at(closers)) return result;
      adopt(result, next.kind == Lexeme::Kind::output ? values() : statement());
      end_tag();
    }
  }

 private:
  void end_tag() { expect(Lexeme::Kind::end_of_tag, "the end of the tag"); }
  Node values() { return items(&ExpressionParser::expression); }

  Node body(Words closers) {
    accept(":");
    end_tag();
    return block(closers);
  }

  Node body_until(std::string_view closer) {
    Node result = body({closer});
    take();
    return result;
  }

  Node statement() {
    if (accept("if")) return branches();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("macro")) return macro();
    if (accept("break")) return make(Kind::break_, {});
    if (accept("continue")) return make(Kind::continue_, {});
    // Transformers uses it to mark the assistant's tokens for training.
    if (accept("generation")) return body_until("endgeneration");
    if (accept("filter")) {
      Node filter = make(Kind::filter, take_name(), Node());
      return captured(filters(with_arguments(std::move(filter))), "endfilter");
    }
    refuse("the statement '{}' is out of place or not supported", take().text);
  }

  Node branches() {
    Node result = make(Kind::branches, {});
    do {
      adopt(result, values());
      adopt(result, body({"endif", "elif", "else"}));
    } while (accept("elif"));
    if (take().text == "else") {
      adopt(result, make(Kind::constant, true));
      adopt(result, body_until("endif"));
    }
    return result;
  }

  Node loop() {
    Node result = make(Kind::loop, {}, items(&ExpressionParser::postfix));
    expect("in");
    adopt(result, items(&ExpressionParser::disjunction));
    adopt(result, accept("if") ? expression() : make(Kind::constant, true));
    adopt(result, body({"endfor", "else"}));
    adopt(result, take().text == "else" ? body_until("endfor") : make(Kind::block, {}));
    return result;
  }

  Node assignment() {
    Node result = make(Kind::assign, {}, items(&ExpressionParser::postfix));
    adopt(result, accept("=") ? values() : captured(filters(Node()), "endset"));
    return result;
  }

  // Makes the output of the body that follows the input of a run of filters.
  Node captured(Node pipeline, std::string_view closer) {
    Node capture = make(Kind::capture, {}, body_until(closer));
    Node* input = &pipeline;
    for (; !input->children.empty(); input = &input->children.front()) {
      input->height += capture.height;
    }
    *input = std::move(capture);
    return pipeline;
  }

  Node macro() {
    Node result = make(Kind::macro, take_name());
    expect("(");
    separated(")", [&] {
      const Value name = take_name();
      adopt(result, make(Kind::keyword, name, accept("=") ? expression() : Node()));
    });
    adopt(result, body_until("endmacro"));
    return result;
  }
};

}  // namespace

Node parse(std::string_view source, size_t& line) {
  if (source.size() > max_source_bytes) {
    refuse("it has {} bytes, and the limit is {}", source.size(), max_source_bytes);
  }
  return StatementParser(lex(source, line), line).block({});
}

}  // namespace spillway::jinja
