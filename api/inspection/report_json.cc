#include <algorithm>

#include "api/inspection/report.h"
#include "api/inspection/type_names.h"
#include "api/json.h"

namespace onnx_import {
namespace {

Json CountToJson(double count) { return static_cast<int64_t>(std::min(count, 0x1p62)); }

Json StringOrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json ToJson(const Cost& cost) {
  return {{"parameters", CountToJson(cost.parameters)},
          {"bytes", CountToJson(cost.bytes)},
          {"multiply_adds", CountToJson(cost.multiply_adds)},
          {"other_operations", CountToJson(cost.other_operations)}};
}

Json ToJson(const oi::Origin& node) {
  Json attributes = Json::object();
  for (const auto& [name, value] : node.attributes) attributes[name] = value;
  return {{"name", node.name},
          {"op", node.op},
          {"domain", FormatDomain(node.domain)},
          {"version", node.version},
          {"inputs", node.inputs},
          {"outputs", node.outputs},
          {"attributes", attributes},
          {"source", StringOrNull(node.source)}};
}

// Each size of the shape is a number, a symbolic name, or null.
Json ToJson(const oi::OnnxType& type) {
  if (type.kind == oi::OnnxType::Kind::kUnknown) return nullptr;
  Json json = {{"onnx_type", FormatOnnxType(type)}};
  if (type.kind == oi::OnnxType::Kind::kTensor)
    json["element_type"] = GetOnnxElementName(type.element);
  if (!type.shape) return json;
  Json& shape = json["shape"] = Json::array();
  for (const auto& [value, name] : *type.shape)
    shape.push_back(value ? Json(*value) : StringOrNull(name));
  return json;
}

Json ToJson(const std::vector<Report::Port>& ports, const char* feature) {
  Json json = Json::array();
  for (const Report::Port& port : ports) {
    json.push_back({{"name", port.name},
                    {"onnx_type", FormatOnnxType(port.type)},
                    {"cpp_type", StringOrNull(FormatCppType(port.type))},
                    {"vespa_type", StringOrNull(port.vespa_type)},
                    {feature, StringOrNull(port.feature)}});
  }
  return json;
}

void AddCosts(const Costs& costs, Json& json) {
  json["per_query"] = ToJson(costs.per_query);
  json["per_document"] = ToJson(costs.per_document);
  Json& costliest = json["costliest"] = Json::array();
  for (const auto& [origin, per_query, cost] : costs.costliest) {
    costliest.push_back({{"name", origin.name},
                         {"op", origin.op},
                         {"outputs", origin.outputs},
                         {"per_query", per_query},
                         {"multiply_adds", CountToJson(cost.multiply_adds)},
                         {"other_operations", CountToJson(cost.other_operations)}});
  }
}

}  // namespace

std::string FormatJsonReport(const Report& report) {
  Json opsets = Json::object();
  for (const auto& [domain, version] : report.opsets) opsets[FormatDomain(domain)] = version;
  Json json = {{"producer", report.producer},
               {"opsets", opsets},
               {"inputs", ToJson(report.inputs, "binding")},
               {"outputs", ToJson(report.outputs, "function")},
               {"parameters", CountToJson(report.stored.parameters)},
               {"bytes", CountToJson(report.stored.bytes)},
               {"blockers", report.diagnostics}};
  if (report.costs) AddCosts(*report.costs, json);
  Json& nodes = json["nodes"] = Json::array();
  for (const oi::Origin& node : report.nodes) {
    nodes.push_back(ToJson(node));
    nodes.back()["in_main_graph"] = nodes.size() <= report.main_graph_node_count;
  }
  Json& variables = json["variables"] = Json::array();
  for (const auto& [name, types] : report.variables) {
    variables.push_back({{"name", name},
                         {"declared", ToJson(types.declared)},
                         {"inferred", ToJson(types.inferred)}});
  }
  return FormatJson(json, 1) + "\n";
}

}  // namespace onnx_import
