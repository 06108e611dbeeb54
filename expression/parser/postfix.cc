#include "expression/parser/postfix.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/parser/grammar.h"
#include "expression/parser/scanner.h"
#include "tensor/vespa_strings.h"

namespace oi::parser {
namespace {

using enum ScalarOp;
using Kind = Instruction::Kind;

// The work budget that one instruction consumes, which accounts for its memory.
constexpr int64_t kWorkPerInstruction = 16;

// An operator-precedence (shunting-yard) parser with an explicit stack of open brackets.
class Parser {
 public:
  Parser(std::string_view text, const std::function<bool(std::string_view)>& is_function,
         const Limits& limits)
      : scanner_(text), is_function_(is_function), limits_(limits), code_{text} {}

  PostfixCode Parse() && {
    try {
      OpenBracket({}, &Parser::ResumeTopLevel);
      for (bool expects_value = true; !open_brackets_.empty();) {
        expects_value = expects_value ? ReadValue() : ReadAfterValue();
        limits_.Check(&Limits::work, kWorkPerInstruction *
                                         (std::ssize(code_.instructions) + std::ssize(operators_)));
        limits_.Check(&Limits::nodes, std::ssize(open_brackets_));
      }
    } catch (const Error& error) {
      throw error.AddContext(MakePositionContext(code_.text, scanner_.position()));
    }
    return std::move(code_);
  }

 private:
  // A bracketed construct that is being parsed.
  struct Bracket;

  // Parses up to the construct's next subexpression and returns true, or to its end and returns
  // false.
  using ResumeFunction = bool (Parser::*)(Bracket&);

  struct Bracket {
    Instruction instruction;  // `count` is the number of subexpressions parsed so far.
    ResumeFunction resume;
    Attributes* attributes;
    std::string_view grammar;  // The unparsed suffix of Primitive::grammar.
    size_t outer_operator_count;
    int64_t depth;
    std::vector<Dimension> source_dimensions;  // A literal's dimensions, in source order.
    std::vector<int64_t> cell_indexes;         // The current index in each open dimension.
  };

  struct Operator {
    Instruction instruction;
    int precedence;
  };

  // Each function that parses a part of an expression returns whether a value must come next.

  bool ReadValue() {
    const char next = scanner_.Peek();
    Instruction instruction{.position = scanner_.position()};
    if (scanner_.TryConsume("-") || scanner_.TryConsume("!")) {
      PushOperator(next == '-' ? kNeg : kNot, kPrefixPrecedence, instruction.position);
      return true;
    }
    if (scanner_.TryConsume("(")) return OpenBracket(instruction, &Parser::ResumeGroup);
    if (next != '"' && next != '\'' && !absl::ascii_isdigit(next)) {
      return ReadNamedValue(instruction);
    }
    instruction.number = ReadConstant();
    return Emit(instruction);
  }

  bool ReadNamedValue(Instruction instruction) {
    const std::string_view name = scanner_.TryReadName();
    if (name.empty()) ThrowInvalidInput("expected a value");
    if (name == "tensor" && scanner_.SkipTypeSuffix()) return ReadTensor(instruction);
    const size_t end_of_name = scanner_.position();
    if (scanner_.TryConsume("(")) {
      if (const ScalarOpInfo* info = FindScalarFunction(name)) {
        return OpenBracket({Kind::kScalarOp, info->op, instruction.position},
                           &Parser::ResumeArguments);
      }
      if (const auto* primitive = std::ranges::find(kPrimitives, name, &Primitive::name);
          primitive != kPrimitives.end()) {
        instruction.kind = primitive->kind;
        return OpenBracket(instruction, &Parser::ResumeGrammar, StoreAttributes({}),
                           primitive->grammar);
      }
      if (name == "filter_subspaces") {
        ThrowUnsupported(
            "filter_subspaces requires a mapped dimension, and only dense tensors are supported");
      }
      if (is_function_(name)) {
        instruction.kind = Kind::kCall;
        return OpenBracket(instruction, &Parser::ResumeArguments,
                           StoreAttributes({.identifier = std::string(name)}));
      }
    }
    scanner_.Seek(end_of_name);
    instruction.number = name == "true" ? 1 : 0;
    if (name == "true" || name == "false") return Emit(instruction);
    scanner_.SkipFeatureSuffix();
    instruction.kind = Kind::kName;
    instruction.count = scanner_.position() - instruction.position;
    return Emit(instruction);
  }

  bool ReadTensor(Instruction instruction) {
    const size_t end = scanner_.position();
    scanner_.Seek(instruction.position);
    std::vector<Dimension> source_dimensions;
    const std::string_view text =
        code_.text.substr(instruction.position, end - instruction.position);
    Attributes* attributes = StoreAttributes({.type = TensorType::Parse(text, &source_dimensions)});
    if (source_dimensions.empty()) ThrowInvalidInput("a tensor type requires at least 1 dimension");
    limits_.Check(&Limits::rank, std::ssize(source_dimensions));
    limits_.Check(&Limits::computed_cells, CountCells(attributes->type.shape()));
    scanner_.Seek(end);

    instruction.attributes = attributes;
    instruction.kind = scanner_.TryConsume(":") ? Kind::kLiteral : Kind::kGenerate;
    if (instruction.kind == Kind::kGenerate) {
      Emit(instruction);
      return OpenBracket({.kind = Kind::kEndBody, .position = instruction.position},
                         &Parser::ResumeGrammar, nullptr, "(E)");
    }
    if (scanner_.TryConsume("{")) {
      return OpenBracket(instruction, &Parser::ResumeAddressedCells, attributes);
    }
    scanner_.Expect('[');
    return OpenBracket(instruction, &Parser::ResumeNestedCells, attributes, "",
                       std::move(source_dimensions));
  }

  bool ReadAfterValue() {
    const char next = scanner_.Peek();
    const size_t position = scanner_.position();
    if (next == '\0' || next == ',' || next == ')' || next == ']' || next == '}') {
      EmitOperators(0);
      ++open_brackets_.back().instruction.count;
      return ResumeBracket();
    }
    if (scanner_.TryConsume("{")) {
      EmitOperators(kPrefixPrecedence);
      return OpenBracket({.kind = Kind::kPeek, .position = position}, &Parser::ResumePeek,
                         StoreAttributes({}));
    }
    for (const auto& [token, op, precedence] : kInfixOperators) {
      if (token[0] != next || !scanner_.TryConsume(token)) continue;
      EmitOperators(op == kPow ? precedence + 1 : precedence);  // Only ^ is right-associative.
      PushOperator(op, precedence, position);
      return true;
    }
    if (scanner_.TryReadName() != "in") {
      scanner_.Seek(position);
      ThrowInvalidInput("expected an operator");
    }
    EmitOperators(kComparisonPrecedence);
    return Emit({.kind = Kind::kIn, .position = position, .count = 1, .attributes = ReadSet()});
  }

  double ReadConstant() {
    if (scanner_.Peek() == '"' || scanner_.Peek() == '\'') return HashString(scanner_.ReadString());
    if (scanner_.TryConsume("true")) return 1;
    return scanner_.TryConsume("false") ? 0 : scanner_.ReadNumber();
  }

  const Attributes* ReadSet() {
    std::vector<double> set;
    for (scanner_.Expect('['); !scanner_.TryConsume("]");) {
      if (!set.empty()) scanner_.Expect(',');
      // Vespa prints a negative number in parentheses.
      const bool bracketed = scanner_.TryConsume("(");
      set.push_back(scanner_.TryConsume("-") ? -scanner_.ReadNumber() : ReadConstant());
      if (bracketed) scanner_.Expect(')');
    }
    return StoreAttributes({.set = std::make_shared<std::vector<double>>(std::move(set))});
  }

  void ReadUniqueName(std::vector<std::string>& names) {
    std::string name = scanner_.ReadName();
    if (std::ranges::contains(names, name)) ThrowInvalidInput("duplicate name {}", Quoted(name));
    names.push_back(std::move(name));
    limits_.Check(&Limits::rank, std::ssize(names));
  }

  void ReadNameList(std::vector<std::string>& names) {
    if (!scanner_.TryConsume("(")) return ReadUniqueName(names);
    ReadUniqueName(names);
    while (scanner_.TryConsume(",")) ReadUniqueName(names);
    scanner_.Expect(')');
  }

  // Brackets.

  bool OpenBracket(Instruction instruction, ResumeFunction resume, Attributes* attributes = nullptr,
                   std::string_view grammar = "", std::vector<Dimension> source_dimensions = {}) {
    // Nested `if`s do not count toward the limit, since a decision tree may have any depth.
    const bool in_tree =
        instruction.op == kSelect && open_brackets_.back().instruction.op == kSelect;
    const int64_t depth =
        open_brackets_.empty() ? 0 : open_brackets_.back().depth + (in_tree ? 0 : 1);
    limits_.Check(&Limits::expression_nesting, depth);
    instruction.attributes = attributes;
    open_brackets_.push_back({instruction, resume, attributes, grammar, operators_.size(), depth,
                              std::move(source_dimensions)});
    return ResumeBracket();
  }

  bool ResumeBracket() {
    Bracket& bracket = open_brackets_.back();
    if ((this->*bracket.resume)(bracket)) return true;
    // Grouping parentheses emit no instruction.
    if (bracket.instruction.kind != Kind::kNumber) Emit(bracket.instruction);
    open_brackets_.pop_back();
    return false;
  }

  bool ResumeTopLevel(Bracket& bracket) {
    if (bracket.instruction.count > 0 && !scanner_.IsAtEnd()) {
      ThrowInvalidInput("expected an operator or the end of the expression");
    }
    return bracket.instruction.count == 0;
  }

  bool ResumeGroup(Bracket& bracket) {
    if (bracket.instruction.count > 0) scanner_.Expect(')');
    return bracket.instruction.count == 0;
  }

  bool ResumeArguments(Bracket& bracket) {
    Instruction& instruction = bracket.instruction;
    if (instruction.count == 0 ? scanner_.Peek() != ')' : scanner_.TryConsume(",")) return true;
    // An `if` may have a fourth argument: the probability of its condition, as a hint.
    if (instruction.op == kSelect && instruction.count == 4 && PopNumber()) --instruction.count;
    if (const ScalarOpInfo& info = GetScalarOpInfo(instruction.op);
        instruction.kind == Kind::kScalarOp && scanner_.Peek() == ')' &&
        instruction.count != info.arity) {
      scanner_.Seek(instruction.position);
      ThrowInvalidInput("wrong number of arguments: expected {}, got {}", info.arity,
                        instruction.count);
    }
    scanner_.Expect(')');
    return false;
  }

  bool ResumeGrammar(Bracket& bracket) {
    Attributes* attributes = bracket.attributes;
    while (!bracket.grammar.empty()) {
      const char symbol = bracket.grammar.front();
      bracket.grammar.remove_prefix(1);
      if (symbol == 'E') return true;
      if (symbol == 'W') {
        attributes->identifier = scanner_.ReadName();
      } else if (symbol == 'L') {
        while (scanner_.TryConsume(",")) ReadUniqueName(attributes->names);
      } else if (symbol == 'N') {
        ReadNameList(attributes->names.empty() ? attributes->names : attributes->new_names);
      } else if (symbol == 'F') {
        BeginLambda(bracket);
      } else {
        scanner_.Expect(symbol);
      }
    }
    if (bracket.instruction.kind == Kind::kEndBody) bracket.instruction.count = 1;
    return false;
  }

  void BeginLambda(Bracket& bracket) {
    if (!scanner_.TryConsume("f") || scanner_.Peek() != '(')
      ThrowInvalidInput("expected a lambda, such as f(x)(x * x)");
    ReadNameList(bracket.attributes->names);
    if (bracket.attributes->names.size() != bracket.instruction.count) {
      ThrowInvalidInput(
          "wrong number of lambda parameters: expected {} (one for each tensor), got {}",
          bracket.instruction.count, bracket.attributes->names.size());
    }
    Emit(bracket.instruction);
    bracket.instruction.kind = Kind::kEndBody;
  }

  // `{x:1, y:(i + 1)}`
  bool ResumePeek(Bracket& bracket) {
    Attributes& attributes = *bracket.attributes;
    // A parenthesized number is a constant index, which must be in range.
    if (const auto number = attributes.names.empty() ? std::nullopt : PopNumber()) {
      if (!(*number > -1 && *number < 0x1p53)) {
        ThrowInvalidInput("index {} is out of range", *number);
      }
      attributes.indexes.back() = static_cast<int64_t>(*number);
      --bracket.instruction.count;
    }
    while (attributes.names.empty() || scanner_.TryConsume(",")) {
      ReadUniqueName(attributes.names);
      scanner_.Expect(':');
      attributes.indexes.push_back(scanner_.Peek() == '(' ? kComputedIndex : scanner_.ReadIndex());
      if (attributes.indexes.back() == kComputedIndex) return true;
    }
    scanner_.Expect('}');
    ++bracket.instruction.count;  // Counts the tensor before the brace.
    return false;
  }

  // `[[1, 2], [3, 4]]`
  bool ResumeNestedCells(Bracket& bracket) {
    std::vector<int64_t>& cell_indexes = bracket.cell_indexes;
    if (cell_indexes.empty()) cell_indexes.push_back(-1);
    while (!cell_indexes.empty()) {
      if (scanner_.TryConsume("]")) {
        cell_indexes.pop_back();
        continue;
      }
      if (++cell_indexes.back() > 0) scanner_.Expect(',');
      RequireInRange(bracket.source_dimensions[cell_indexes.size() - 1], cell_indexes.back());
      if (cell_indexes.size() == bracket.source_dimensions.size()) return BeginCell(bracket);
      scanner_.Expect('[');
      cell_indexes.push_back(-1);
    }
    return false;
  }

  // `{{x:0, y:1}: 2, {x:1, y:1}: 4}`
  bool ResumeAddressedCells(Bracket& bracket) {
    if (bracket.instruction.count > 0 && !scanner_.TryConsume(",")) {
      scanner_.Expect('}');
      return false;
    }
    const TensorType& type = bracket.attributes->type;
    std::vector<std::string> names;
    bracket.source_dimensions.clear();
    bracket.cell_indexes.clear();
    while (names.size() < type.dimensions().size()) {
      scanner_.Expect(names.empty() ? '{' : ',');
      ReadUniqueName(names);
      const std::optional<int> axis = type.Find(names.back());
      if (!axis) ThrowInvalidInput("{} has no dimension {}", ToString(type), Quoted(names.back()));
      scanner_.Expect(':');
      bracket.source_dimensions.push_back(type.dimensions()[*axis]);
      bracket.cell_indexes.push_back(scanner_.ReadIndex());
      RequireInRange(bracket.source_dimensions.back(), bracket.cell_indexes.back());
    }
    scanner_.Expect('}');
    scanner_.Expect(':');
    return BeginCell(bracket);
  }

  static void RequireInRange(const Dimension& dimension, int64_t index) {
    if (index >= dimension.size) {
      ThrowInvalidInput("index {} is out of range for dimension {}[{}]", index, dimension.name,
                        dimension.size);
    }
  }

  static bool BeginCell(const Bracket& bracket) {
    int64_t cell = 0;
    for (const Dimension& dimension : bracket.attributes->type.dimensions()) {
      const auto index = std::ranges::find(bracket.source_dimensions, dimension) -
                         bracket.source_dimensions.begin();
      cell = cell * dimension.size + bracket.cell_indexes[index];
    }
    bracket.attributes->indexes.push_back(cell);
    return true;
  }

  // Instructions.

  Attributes* StoreAttributes(Attributes attributes) {
    return &code_.attribute_storage.emplace_back(std::move(attributes));
  }

  bool Emit(const Instruction& instruction) {
    if (instruction.op == kNeg && code_.instructions.back().kind == Kind::kNumber) {
      code_.instructions.back().number = -code_.instructions.back().number;
    } else {
      code_.instructions.push_back(instruction);
    }
    return false;
  }

  // If the last parsed expression is a number, removes its instruction and returns its value.
  std::optional<double> PopNumber() {
    const Instruction last = code_.instructions.back();
    if (last.kind != Kind::kNumber) return std::nullopt;
    code_.instructions.pop_back();
    return last.number;
  }

  void PushOperator(ScalarOp op, int precedence, size_t position) {
    const auto arity = static_cast<size_t>(GetScalarOpInfo(op).arity);
    operators_.push_back({{Kind::kScalarOp, op, position, arity}, precedence});
  }

  // Emits the pending operators of the innermost bracket that have at least `precedence`.
  void EmitOperators(int precedence) {
    while (operators_.size() > open_brackets_.back().outer_operator_count &&
           operators_.back().precedence >= precedence) {
      Emit(operators_.back().instruction);
      operators_.pop_back();
    }
  }

  Scanner scanner_;
  const std::function<bool(std::string_view)>& is_function_;
  const Limits& limits_;
  PostfixCode code_;
  std::vector<Bracket> open_brackets_;
  std::vector<Operator> operators_;
};

}  // namespace

PostfixCode ParseToPostfix(std::string_view text,
                           const std::function<bool(std::string_view)>& is_function,
                           const Limits& limits) {
  return Parser(text, is_function, limits).Parse();
}

}  // namespace oi::parser
