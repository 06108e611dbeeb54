#include "config/schema/xml.h"

#include <algorithm>
#include <format>

namespace oi::schema {

pugi::xml_document ParseXml(const SourceRange& source) {
  pugi::xml_document document;
  const std::string_view text = source.text();
  // Without transcoding, the offsets of the nodes are those of the file.
  const pugi::xml_parse_result result = document.load_buffer(
      text.data(), text.size(), pugi::parse_default | pugi::parse_comments, pugi::encoding_utf8);
  if (result.status != pugi::status_ok) {
    const size_t offset = std::min<size_t>(result.offset, text.size());
    source.Slice(offset, offset)
        .ThrowError(std::format("expected well-formed XML in UTF-8: {}", result.description()));
  }
  return document;
}

SourceRange GetNodeStart(const SourceRange& source, pugi::xml_node node) {
  const size_t offset = source.text().rfind('<', node.offset_debug() - 1);
  return source.Slice(offset, offset);
}

}  // namespace oi::schema
