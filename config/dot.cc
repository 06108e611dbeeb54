#include "config/dot.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/error.h"
#include "base/strings.h"
#include "config/codegen.h"

namespace oi {
namespace {

constexpr const char* kInputStyle = R"(style="filled,rounded", fillcolor="#dbeafe")";
constexpr const char* kConstantStyle = R"(shape=note, fillcolor="#f3f4f6", fontsize=9)";
constexpr const char* kFunctionStyle = "fillcolor=white";
constexpr const char* kOutputStyle = R"(style="filled,rounded", fillcolor="#dcfce7")";

// Escapes backslashes, quotes and HTML entities, which Graphviz interprets.
std::string FormatLabel(const std::vector<std::string>& lines) {
  std::vector<std::string> escaped;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    escaped.push_back(
        absl::StrReplaceAll(Printable(line), {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}}));
  }
  return absl::StrCat("\"", absl::StrJoin(escaped, "\\n"), "\"");
}

std::string FormatOperators(const ExpressionModule& module,
                            const ExpressionModule::Function& function) {
  constexpr size_t kMaxShownOrigins = 6;
  std::vector<std::string> ops;
  for (const int32_t origin : function.origins) {
    if (ops.size() == kMaxShownOrigins) return absl::StrJoin(ops, ", ") + ", ...";
    ops.push_back(module.origins[origin].op);
  }
  return absl::StrJoin(ops, ", ");
}

class DotGraph {
 public:
  explicit DotGraph(const ExpressionModule& module) {
    for (const ExpressionModule::Input& input : module.inputs) AddInput(input);
    for (const ExpressionModule::Constant& constant : module.constants) {
      vertices_["constant(" + constant.name + ")"] = AddVertex(
          {constant.name, ToString(constant.value.type)}, kConstantStyle, Stage::kConstant);
    }
    std::set<std::string> scalar_functions;  // Duplicates of the outputs; not drawn.
    for (const ExpressionModule::Output& output : module.outputs) {
      if (output.scalar_function != output.function)
        scalar_functions.insert(output.scalar_function);
    }
    for (const ExpressionModule::Function& function : module.functions) {
      if (scalar_functions.contains(function.name)) continue;
      const std::set<size_t> dependencies = FindDependencies(function.expression);
      vertices_[function.name] =
          AddVertex({function.name, FormatOperators(module, function), ToString(function.type)},
                    kFunctionStyle, Stage::kConstant, dependencies);
    }
    for (const ExpressionModule::Output& output : module.outputs) {
      AddVertex({output.port.name, ToString(output.port.element) + ToString(output.port.shape)},
                kOutputStyle, Stage::kConstant, FindDependencies(output.function));
    }
  }

  std::string Format(const std::string& name) const {
    std::string text =
        absl::StrCat("digraph ", FormatLabel({name}), " {\n",
                     "  graph [fontname=Helvetica, fontsize=11, ranksep=0.35]\n",
                     "  node [fontname=Helvetica, fontsize=11, shape=box, style=filled]\n");
    if (!query_vertex_lines_.empty()) {
      absl::StrAppend(
          &text, "  subgraph cluster_query {\n",
          R"(    graph [label="once a query", labeljust=l, style="filled,dashed", fillcolor="#fef9c3"])",
          "\n", query_vertex_lines_, "  }\n");
    }
    return absl::StrCat(text, other_vertex_lines_, edge_lines_, "}\n");
  }

 private:
  size_t AddVertex(const std::vector<std::string>& lines, const char* style, Stage stage,
                   const std::set<size_t>& dependencies = {}) {
    const size_t vertex = stages_.size();
    for (const size_t dependency : dependencies) {
      stage = std::max(stage, stages_[dependency]);
      absl::StrAppend(&edge_lines_, "  n", dependency, " -> n", vertex, "\n");
    }
    stages_.push_back(stage);
    const bool per_query = stage == Stage::kQuery;
    absl::StrAppend(per_query ? &query_vertex_lines_ : &other_vertex_lines_,
                    per_query ? "    n" : "  n", vertex, " [label=", FormatLabel(lines), ", ",
                    style, "]\n");
    return vertex;
  }

  void AddInput(const ExpressionModule::Input& input) {
    if (input.feature.empty() || vertices_.contains(input.feature)) return;
    const Stage stage = Binding{input.feature}.IsPerQuery() ? Stage::kQuery : Stage::kDocument;
    vertices_[input.feature] = AddVertex({input.feature, ToString(input.type)}, kInputStyle, stage);
  }

  // Looks up each identifier with its feature suffix (`fieldMatch(title).proximity`), then without.
  std::set<size_t> FindDependencies(const std::string& text) const {
    static const RE2 kIdentifier(R"((\w+))");
    static const RE2 kFeatureSuffix(R"(^((?:\([^() ]*\))?[\w.]*))");
    std::set<size_t> dependencies;
    re2::StringPiece remaining(text);
    for (std::string identifier, suffix;
         RE2::FindAndConsume(&remaining, kIdentifier, &identifier);) {
      RE2::PartialMatch(remaining, kFeatureSuffix, &suffix);
      auto vertex = vertices_.find(identifier + suffix);
      if (vertex != vertices_.end()) remaining.remove_prefix(suffix.size());
      if (vertex == vertices_.end()) vertex = vertices_.find(identifier);
      if (vertex != vertices_.end()) dependencies.insert(vertex->second);
    }
    return dependencies;
  }

  std::map<std::string, size_t> vertices_;  // Maps a feature reference to its vertex index.
  std::vector<Stage> stages_;
  std::string query_vertex_lines_;
  std::string other_vertex_lines_;
  std::string edge_lines_;
};

}  // namespace

std::string FormatDot(const Program& program) {
  return DotGraph(
             EmitModuleWithDepth(program, Dialect::kProfile, {.checks_input_types = false}).module)
      .Format(program.name);
}

}  // namespace oi
