#include "config/migration/embedders.h"

#include <re2/re2.h>

#include <format>

#include "config/schema/xml.h"

namespace oi::migration {
namespace {

constexpr const char* kRuntimeProviderId = "onnximport.vespa.RuntimeProvider";

std::string FindEmbedderBlocker(pugi::xml_node component) {
  static const RE2 kSupported("(hugging-face|colbert|splade)-embedder");
  if (!RE2::FullMatch(component.attribute("type").value(), kSupported))
    return "the bundle does not support this type of embedder";
  // Without the setting, Vespa uses a GPU if the nodes have one.
  const pugi::xml_node device = component.child("onnx-gpu-device");
  const bool has_gpu = !component.select_node("ancestor::container/nodes//gpu").node().empty();
  if (device.empty() ? has_gpu : device.text().as_int() >= 0)
    return "it runs on a GPU; an onnx-gpu-device of -1 selects the CPU";
  if (!component.child("component").empty()) return "it already has a nested component";
  return "";
}

}  // namespace

std::vector<Embedder> FindEmbedders(const schema::SourceRange& services) {
  const pugi::xml_document document = schema::ParseXml(services);
  std::vector<Embedder> embedders;
  pugi::xpath_node_set components = document.select_nodes("//component[@type][transformer-model]");
  components.sort();
  for (const pugi::xpath_node& match : components) {
    const pugi::xml_node component = match.node();
    Embedder& embedder = embedders.emplace_back(
        component.attribute("id").value(), component.attribute("type").value(),
        schema::GetNodeStart(services, component),
        component.child("transformer-model").attribute("path").value());
    if (!component.find_child_by_attribute("component", "id", kRuntimeProviderId).empty()) continue;
    embedder.blocker = FindEmbedderBlocker(component);
    const pugi::xml_node first_child = component.select_node("(*|comment())[1]").node();
    embedder.edit = InsertLinesBefore(
        schema::GetNodeStart(services, first_child),
        {std::format(R"(<component id="{}" bundle="onnx-import"/>)", kRuntimeProviderId)});
  }
  return embedders;
}

}  // namespace oi::migration
