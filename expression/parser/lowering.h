#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "expression/parser/forest_builder.h"
#include "expression/parser/postfix.h"
#include "expression/parser/primitives.h"

namespace oi::parser {

// Interprets the postfix instructions of expressions to build graph nodes. Inlines lambdas and
// calls.
class Lowering {
 public:
  explicit Lowering(Graph& graph) : graph_(graph), forest_builder_(graph) {}

  // Does nothing if `feature` is already defined.
  void DefineFeature(std::string_view feature, Value value);

  // `text` may refer to earlier definitions, and must outlive this object.
  void DefineFunction(const std::string& name, const std::vector<std::string>& parameters,
                      std::string_view text);

  // Throws unless `function` is defined and has no parameters.
  const Value& GetFunctionValue(const std::string& function) const;

  Value Lower(std::string_view text);

 private:
  template <typename T>
  using NameMap = absl::flat_hash_map<std::string, T>;

  struct Function {
    std::string name;
    std::vector<std::string> parameters;
    std::unique_ptr<PostfixCode> code;  // Set if the function has parameters.
    std::optional<Value> value;         // Set if it has none.
    NameMap<Value> call_cache;          // Memoizes calls, which avoids exponential inlining.
  };

  // The state of an expression that is being lowered.
  struct CallFrame {
    const PostfixCode* code;
    size_t next_instruction = 0;
    Function* function = nullptr;
    std::string cache_key;  // The key in `call_cache`.
  };

  // The names that a lambda, a generate or a function call binds.
  struct Scope {
    Instruction::Kind kind;
    TensorType type;     // The type of the tensor that the body computes.
    int outer_rank = 0;  // The number of outer axes inside the scope; see Value.
    NameMap<Value> values;
  };

  PostfixCode Parse(std::string_view text) const;
  void LowerInstruction(const Instruction& instruction);
  void LowerScalarOp(const Instruction& instruction);
  void LowerIn(const Instruction& instruction);
  void LowerLiteral(const Instruction& instruction);
  Value LowerPrimitive(const Instruction& instruction, const std::vector<Value>& operands);
  void BeginBody(const Instruction& instruction, const std::vector<Value>& arguments);
  void EndBody(const Value& body);
  void BeginCall(const Instruction& instruction, const std::vector<Value>& arguments);
  void EndCall();

  bool IsInLambda() const;
  const Value& ResolveName(std::string_view name) const;
  [[noreturn]] void ThrowUnknownFeature(const std::string& feature) const;
  Function* FindFunction(std::string_view name) const;
  std::vector<Value> Pop(size_t count);
  void Push(Value value);
  int outer_rank() const { return scopes_.empty() ? 0 : scopes_.back().outer_rank; }

  Graph& graph_;
  ForestBuilder forest_builder_;
  NameMap<Value> features_;
  std::deque<Function> functions_;
  NameMap<Function*> functions_by_name_;

  std::vector<StackValue> stack_;
  std::vector<CallFrame> call_stack_;
  std::vector<Scope> scopes_;
};

}  // namespace oi::parser
