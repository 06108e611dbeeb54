#include "expression/ir_dump.h"

#include <vector>

#include "absl/strings/str_join.h"
#include "base/strings.h"

namespace oi {
namespace {

std::string FormatNodeReference(NodeId id) {
  return id == kNoNode ? "empty" : absl::StrCat("%", id);
}

// `%0 "ids" int64[1,"sequence"<=128]`. `entry` is one of `entries`.
template <typename Entry>
std::string FormatIrPort(const std::vector<Entry>& entries, const Entry& entry) {
  const Port& port = entry.port;
  std::vector<std::string> sizes;
  for (size_t axis = 0; axis < port.shape.size(); ++axis) {
    const int size_port = port.size_ports.empty() ? Port::kStaticSize : port.size_ports[axis];
    sizes.push_back(absl::StrCat(
        size_port == Port::kStaticSize ? "" : Quoted(entries[size_port].port.name) + "<=",
        port.shape[axis]));
  }
  return absl::StrCat(FormatNodeReference(entry.node), " ", Quoted(port.name), " ",
                      ToString(port.element), "[", absl::StrJoin(sizes, ","), "]");
}

// Appends `code`, followed by an aligned comment with the non-empty `notes`.
void AppendIrLine(std::string& text, const std::string& code, std::vector<std::string> notes = {}) {
  std::erase(notes, "");
  text += notes.empty() ? std::format("  {}\n", code)
                        : std::format("  {:<44}  # {}\n", code, absl::StrJoin(notes, "; "));
}

std::string FormatOriginNote(const Program& program, OriginId origin) {
  return origin == kNoOrigin ? "" : ToString(program.origins[origin]);
}

std::string FormatBindingNote(const Program::Input& input) {
  if (input.port.is_size) return "run-time size";
  const Binding& binding = input.binding;
  return Printable(binding.columns.empty() ? binding.feature
                                           : absl::StrJoin(binding.columns, ", "));
}

}  // namespace

std::string FormatIr(const Program& program) {
  std::string text = "inputs\n";
  for (const Program::Input& input : program.inputs) {
    AppendIrLine(text, FormatIrPort(program.inputs, input), {FormatBindingNote(input)});
  }
  text += "\nnodes\n";
  for (NodeId id = 0; id < program.graph.size(); ++id) {
    const Node& node = program.graph[id];
    const bool is_computed = !node.operands.empty();
    AppendIrLine(text, ToString(program.graph, id),
                 {node.stage == Stage::kQuery ? "per query" : "",
                  node.stage == Stage::kConstant && is_computed ? "constant" : "",
                  node.name.empty() ? "" : Quoted(node.name),
                  is_computed ? FormatOriginNote(program, node.origin) : ""});
  }
  if (!program.checks.empty()) text += "\nchecks\n";
  for (const auto& [node, bounds, origin] : program.checks) {
    AppendIrLine(text,
                 absl::StrCat(FormatNodeReference(node), " in [", DoubleToString(bounds.low), ", ",
                              DoubleToString(bounds.high), "]"),
                 {Printable(bounds.message), FormatOriginNote(program, origin)});
  }
  text += "\noutputs\n";
  for (const Program::Output& output : program.outputs) {
    AppendIrLine(text, FormatIrPort(program.outputs, output),
                 {output.port.is_size ? "run-time size" : ""});
  }
  return text;
}

}  // namespace oi
