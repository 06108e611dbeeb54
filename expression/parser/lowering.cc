#include "expression/parser/lowering.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/error.h"
#include "base/strings.h"
#include "expression/builder.h"
#include "expression/features.h"
#include "expression/parser/scanner.h"

namespace oi::parser {
namespace {

using enum Instruction::Kind;

// Inlining lowers a function's text again, which consumes this much work budget per character.
constexpr int64_t kWorkPerCharacter = 64;

// In Debian's Abseil, absl::string_view is not std::string_view.
absl::string_view ToAbslStringView(std::string_view name) { return {name.data(), name.size()}; }

std::string MakeCallKey(const std::vector<Value>& arguments, int outer_rank) {
  std::string key = absl::StrCat(outer_rank);
  for (const auto& [type, cells] : arguments) {
    absl::StrAppend(&key, ToString(type), cells.id(), ToString(cells.shape()),
                    absl::StrJoin(cells.dimensions(), ","));
  }
  return key;
}

}  // namespace

// NOLINTNEXTLINE(*-unnecessary-value-param): it is moved.
void Lowering::DefineFeature(std::string_view feature, Value value) {
  graph_.limits().Check(&Limits::rank, value.rank());
  features_.emplace(StripFeatureWhitespace(feature), std::move(value));
}

void Lowering::DefineFunction(const std::string& name, const std::vector<std::string>& parameters,
                              std::string_view text) {
  if (FindFunction(name) != nullptr) ThrowInvalidInput("duplicate function definition");
  // A rank profile would call this function instead of the built-in one, but a content node would
  // not.
  if (!parameters.empty() && IsBuiltInFunction(name)) {
    ThrowInvalidInput("the name conflicts with a built-in Vespa function; rename the function");
  }
  if (std::set(parameters.begin(), parameters.end()).size() < parameters.size()) {
    ThrowInvalidInput("duplicate parameter name in ({})",
                      Printable(absl::StrJoin(parameters, ", ")));
  }
  Function function{name, parameters};
  if (parameters.empty()) {
    function.value = Lower(text);
  } else {
    function.code = std::make_unique<PostfixCode>(Parse(text));
  }
  functions_by_name_[name] = &functions_.emplace_back(std::move(function));
}

const Value& Lowering::GetFunctionValue(const std::string& function) const {
  const Function* found = FindFunction(function);
  if (found == nullptr) ThrowInvalidInput("undefined function {}", Quoted(function));
  if (!found->value) {
    ThrowInvalidInput("wrong number of arguments for function {}: expected {}, got 0",
                      Quoted(function), found->parameters.size());
  }
  return *found->value;
}

PostfixCode Lowering::Parse(std::string_view text) const {
  return ParseToPostfix(
      text, [&](std::string_view name) { return FindFunction(name) != nullptr; }, graph_.limits());
}

Value Lowering::Lower(std::string_view text) {
  const PostfixCode code = Parse(text);
  call_stack_ = {{&code}};
  try {
    while (call_stack_.size() > 1 || call_stack_[0].next_instruction < code.instructions.size()) {
      CallFrame& call = call_stack_.back();
      if (call.next_instruction == call.code->instructions.size()) {
        EndCall();
      } else {
        LowerInstruction(call.code->instructions[call.next_instruction++]);
      }
    }
    return Pop(1)[0];
  } catch (const Error& error) {
    const auto get_position = [](const CallFrame& call) {
      return MakePositionContext(call.code->text,
                                 call.code->instructions[call.next_instruction - 1].position);
    };
    if (call_stack_.size() == 1) throw error.AddContext(get_position(call_stack_[0]));
    const std::string& callee = call_stack_.back().function->name;
    throw error.AddContext(get_position(call_stack_.back()))
        .AddContext({ContextKind::kFunction, callee, "in function " + Quoted(callee)})
        .AddContext(get_position(call_stack_[0]));
  }
}

void Lowering::LowerInstruction(const Instruction& instruction) {
  switch (instruction.kind) {
    case kNumber:
      stack_.emplace_back(instruction.number);
      return;
    case kName:
      return Push(ResolveName(
          call_stack_.back().code->text.substr(instruction.position, instruction.count)));
    case kScalarOp:
      return LowerScalarOp(instruction);
    case kIn:
      return LowerIn(instruction);
    case kLiteral:
      return LowerLiteral(instruction);
    case kCall:
      return BeginCall(instruction, Pop(instruction.count));
    case kMap:
    case kJoin:
    case kMerge:
    case kMapSubspaces:
    case kGenerate:
      return BeginBody(instruction, Pop(instruction.count));
    case kEndBody:
      return EndBody(Pop(1)[0]);
    default:
      return Push(LowerPrimitive(instruction, Pop(instruction.count)));
  }
}

void Lowering::LowerScalarOp(const Instruction& instruction) {
  std::optional<StackValue> deferred =
      forest_builder_.TryDefer(instruction.op, std::span(stack_).last(instruction.count));
  if (!deferred) return Push(ApplyElementwise(instruction.op, Pop(instruction.count)));
  stack_.resize(stack_.size() - instruction.count + 1);
  stack_.back() = std::move(*deferred);
}

void Lowering::LowerIn(const Instruction& instruction) {
  const Value x = Pop(1)[0];
  if (!x.type.is_scalar()) return Push(BuildMembershipTest(x, *instruction.attributes->set));
  stack_.emplace_back(SplitCondition{.feature = x.cells, .set = instruction.attributes->set});
}

void Lowering::LowerLiteral(const Instruction& instruction) {
  const TensorType& type = instruction.attributes->type;
  graph_.budget().Consume(WorkBudget::kWorkPerCell * CountCells(type.shape()));
  std::vector<double> numbers(CountCells(type.shape()));
  std::vector<bool> is_assigned(numbers.size());
  std::vector<std::pair<int64_t, Expr>> computed;
  const std::span<StackValue> operands = std::span(stack_).last(instruction.count);
  for (size_t i = 0; i < operands.size(); ++i) {
    const int64_t cell = instruction.attributes->indexes[i];
    if (is_assigned[cell]) continue;  // For a duplicate address, the first value is used.
    is_assigned[cell] = true;
    if (const std::optional<double> number = MatchNumber(operands[i])) {
      numbers[cell] = *number;
    } else {
      computed.emplace_back(cell, RequireScalar(forest_builder_.BuildValue(std::move(operands[i])),
                                                "a literal's cell"));
    }
  }
  stack_.resize(stack_.size() - instruction.count);
  std::ranges::sort(computed, {}, &std::pair<int64_t, Expr>::first);
  Push(BuildLiteral(graph_, type, numbers, computed));
}

Value Lowering::LowerPrimitive(const Instruction& instruction, const std::vector<Value>& operands) {
  const Attributes& attributes = *instruction.attributes;
  const Value& x = operands[0];
  if (instruction.kind == kReduce) return ReduceCells(x, attributes.identifier, attributes.names);
  if (instruction.kind == kRename) return Rename(x, attributes.names, attributes.new_names);
  if (instruction.kind == kConcat) return Concatenate(x, operands[1], attributes.identifier);
  if (instruction.kind == kCellCast) return CellCast(x, attributes.identifier);
  if (instruction.kind == kCellOrder) return CellOrder(x, attributes.identifier);

  std::vector<Expr> indexes;
  auto computed = operands.begin();
  for (size_t i = 0; i < attributes.names.size(); ++i) {
    const int64_t index = attributes.indexes[i];
    const std::optional<int> axis = x.type.Find(attributes.names[i]);
    if (axis && index >= x.type.dimensions()[*axis].size) {
      ThrowInvalidInput("index {} is out of range for dimension {} of {}", index,
                        attributes.names[i], ToString(x.type));
    }
    indexes.push_back(index == kComputedIndex ? RequireScalar(*++computed, "an index")
                                              : Number(graph_, static_cast<double>(index)));
  }
  return Peek(x, attributes.names, indexes);
}

void Lowering::BeginBody(const Instruction& instruction, const std::vector<Value>& arguments) {
  Scope scope{instruction.kind};
  if (instruction.kind == kGenerate) scope.type = instruction.attributes->type;
  if (instruction.kind == kMap) scope.type = InferMapType(arguments[0].type);
  if (instruction.kind == kJoin) scope.type = InferJoinType(arguments[0].type, arguments[1].type);
  if (instruction.kind == kMerge) scope.type = InferMergeType(arguments[0].type, arguments[1].type);
  const std::vector<Dimension>& dimensions = scope.type.dimensions();
  scope.outer_rank = outer_rank() + static_cast<int>(dimensions.size());
  graph_.limits().Check(&Limits::rank, scope.outer_rank);

  for (int axis = 0; instruction.kind == kGenerate && axis < dimensions.size(); ++axis) {
    scope.values[dimensions[axis].name] = BindGenerateIndex(graph_, axis, scope.type, outer_rank());
  }
  // A dense tensor has exactly one subspace: the tensor itself.
  for (size_t i = 0; i < arguments.size(); ++i) {
    scope.values[instruction.attributes->names[i]] =
        instruction.kind == kMapSubspaces
            ? arguments[i]
            : BindLambdaArgument(arguments[i], scope.type, outer_rank());
  }
  scopes_.push_back(std::move(scope));
}

void Lowering::EndBody(const Value& body) {
  const Scope scope = std::move(scopes_.back());
  scopes_.pop_back();
  Push(scope.kind == kMapSubspaces ? body : CollectBodyResult(body, scope.type, outer_rank()));
}

void Lowering::BeginCall(const Instruction& instruction, const std::vector<Value>& arguments) {
  Function& function = *FindFunction(instruction.attributes->identifier);
  if (arguments.size() != function.parameters.size()) {
    ThrowInvalidInput("wrong number of arguments: expected {}, got {}", function.parameters.size(),
                      arguments.size());
  }
  if (IsInLambda()) {
    ThrowInvalidInput("a lambda can refer only to its own parameters, got {}",
                      Quoted(function.name));
  }
  if (function.value) return Push(*function.value);
  std::string key = MakeCallKey(arguments, outer_rank());
  if (const auto cached = function.call_cache.find(key); cached != function.call_cache.end()) {
    return Push(cached->second);
  }
  graph_.budget().Consume(kWorkPerCharacter * std::ssize(function.code->text));
  Scope scope{.kind = kCall, .outer_rank = outer_rank()};
  for (size_t i = 0; i < arguments.size(); ++i) scope.values[function.parameters[i]] = arguments[i];
  scopes_.push_back(std::move(scope));
  call_stack_.push_back({function.code.get(), 0, &function, std::move(key)});
}

void Lowering::EndCall() {
  const Value result = Pop(1)[0];
  call_stack_.back().function->call_cache[call_stack_.back().cache_key] = result;
  call_stack_.pop_back();
  scopes_.pop_back();
  Push(result);
}

// Only the body of a generate can refer to the names of enclosing scopes.
bool Lowering::IsInLambda() const {
  const auto innermost_opaque = std::find_if(
      scopes_.rbegin(), scopes_.rend(), [](const Scope& scope) { return scope.kind != kGenerate; });
  return innermost_opaque != scopes_.rend() && innermost_opaque->kind != kCall;
}

const Value& Lowering::ResolveName(std::string_view name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto entry = scope->values.find(ToAbslStringView(name));
        entry != scope->values.end()) {
      return entry->second;
    }
    if (scope->kind != kGenerate) break;
  }
  if (IsInLambda()) {
    ThrowInvalidInput("a lambda can refer only to its own parameters, got {}", Quoted(name));
  }
  const Function* function = FindFunction(name);
  if (function != nullptr && function->value) return *function->value;

  std::string feature = StripFeatureWhitespace(name);
  if (const auto entry = features_.find(feature); entry != features_.end()) return entry->second;
  // A function that the module does not define is one of the module's inputs.
  if (absl::string_view inner = feature;
      absl::ConsumePrefix(&inner, "rankingExpression(") && absl::ConsumeSuffix(&inner, ")")) {
    feature = std::string(inner);
  } else if (feature.ends_with("()")) {
    feature.resize(feature.size() - 2);
  }
  if (FindFunction(feature) != nullptr) return GetFunctionValue(feature);
  if (const auto entry = features_.find(feature); entry != features_.end()) return entry->second;
  ThrowUnknownFeature(feature);
}

void Lowering::ThrowUnknownFeature(const std::string& feature) const {
  if (const size_t parenthesis = feature.find('(');
      parenthesis != std::string::npos && IsBuiltInFunction(feature.substr(0, parenthesis))) {
    ThrowUnsupported(
        "{} is supported only by Vespa's Java engine; rewrite it with map, join or reduce",
        feature.substr(0, parenthesis));
  }
  std::vector<std::string> candidates;
  for (const auto& [other, value] : features_) candidates.push_back(other);
  for (const Function& other : functions_) candidates.push_back(other.name);
  std::ranges::sort(candidates);
  ThrowInvalidInput("{} is not an input, a constant or an earlier function{}", Quoted(feature),
                    FormatSuggestion(feature, candidates));
}

Lowering::Function* Lowering::FindFunction(std::string_view name) const {
  const auto found = functions_by_name_.find(ToAbslStringView(name));
  return found == functions_by_name_.end() ? nullptr : found->second;
}

std::vector<Value> Lowering::Pop(size_t count) {
  std::vector<Value> values;
  values.reserve(count);
  for (StackValue& operand : std::span(stack_).last(count)) {
    values.push_back(forest_builder_.BuildValue(std::move(operand)));
  }
  stack_.resize(stack_.size() - count);
  return values;
}

void Lowering::Push(Value value) {
  graph_.limits().Check(&Limits::rank, value.cells.rank());
  stack_.emplace_back(std::move(value));
}

}  // namespace oi::parser
