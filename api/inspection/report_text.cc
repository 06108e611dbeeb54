#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "api/inspection/report.h"
#include "api/inspection/type_names.h"
#include "base/strings.h"

namespace onnx_import {
namespace {

using oi::Printable;
using Row = std::vector<std::string>;

// Inserts thousands separators: "1,234,567".
std::string FormatCount(double count) {
  std::string digits = absl::StrFormat("%.0f", count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

// Right-aligns the columns [numeric_begin, numeric_end).
std::string FormatTable(const std::vector<Row>& rows, size_t numeric_begin = 0,
                        size_t numeric_end = 0) {
  constexpr size_t kMaxColumnWidth = 60;  // Keeps one long name from widening every row.
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(row[i].size(), kMaxColumnWidth));
  }
  std::string text = "\n";
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - std::min(widths[i], row[i].size()), ' ');
      const bool is_number = i >= numeric_begin && i < numeric_end;
      text += (is_number ? padding + row[i] : row[i] + padding) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1) += "\n";
  }
  return text;
}

std::string FormatPortTable(const char* role, const char* feature,
                            const std::vector<Report::Port>& ports) {
  const auto format_field = [](const std::string& text) {
    return text.empty() ? "?" : Printable(text);
  };
  std::vector<Row> rows = {{role, "ONNX type", "C++ type", "Vespa type", feature}};
  for (const Report::Port& port : ports) {
    rows.push_back({"  " + Printable(port.name), format_field(FormatOnnxType(port.type)),
                    format_field(FormatCppType(port.type)), format_field(port.vespa_type),
                    format_field(port.feature)});
  }
  return FormatTable(rows);
}

std::string FormatCostTable(const Report& report) {
  std::vector<Row> rows = {
      {"Cost", "parameters", "bytes", "multiply-adds", "other operations"},
      {"  in the file", FormatCount(report.stored.parameters), FormatCount(report.stored.bytes)}};
  const auto add = [&](const char* title, const Cost& cost) {
    rows.push_back({title, FormatCount(cost.parameters), FormatCount(cost.bytes),
                    FormatCount(cost.multiply_adds), FormatCount(cost.other_operations)});
  };
  if (report.costs) {
    add("  per query", report.costs->per_query);
    add("  per document", report.costs->per_document);
  }
  return FormatTable(rows, 1, 5);
}

std::string FormatNodeTable(const std::vector<NodeCost>& nodes) {
  std::vector<Row> rows = {{"Costliest nodes", "operations", ""}};
  for (const auto& [origin, per_query, cost] : nodes) {
    rows.push_back({per_query ? "  per query" : "  per document", FormatCount(cost.operations()),
                    ToString(origin)});
  }
  return nodes.empty() ? "" : FormatTable(rows, 1, 2);
}

}  // namespace

std::string FormatTextReport(const Report& report) {
  const auto append_opset = [](std::string* text, const oi::Opsets::value_type& opset) {
    absl::StrAppend(text, Printable(FormatDomain(opset.first)), " ", opset.second);
  };
  std::string text = absl::StrCat(
      "Producer  ", report.producer.empty() ? "unknown" : Printable(report.producer), "\n");
  if (!report.opsets.empty())
    absl::StrAppend(&text, "Opsets    ", absl::StrJoin(report.opsets, ", ", append_opset), "\n");
  absl::StrAppend(&text, "Nodes     ", report.nodes.size(), "\n",
                  FormatPortTable("Inputs", "binding", report.inputs),
                  FormatPortTable("Outputs", "function", report.outputs), FormatCostTable(report),
                  report.costs ? FormatNodeTable(report.costs->costliest) : "");
  if (!report.diagnostics.empty()) {
    absl::StrAppend(&text, "\nImport errors\n  ", absl::StrJoin(report.diagnostics, "\n  "), "\n");
  }
  return text;
}

}  // namespace onnx_import
