// Reads the XML files of an application package.
#pragma once

#include <pugixml.hpp>

#include "config/schema/source.h"

namespace oi::schema {

// Keeps comments. Throws an Error with the file and the line unless `source` is well-formed XML in
// an ASCII-compatible encoding.
pugi::xml_document ParseXml(const SourceRange& source);

// Returns the empty range at the `<` of an element or a comment that was parsed from `source`.
SourceRange GetNodeStart(const SourceRange& source, pugi::xml_node node);

}  // namespace oi::schema
