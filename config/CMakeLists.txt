onnx_import_layer(
  config
  PUBLIC onnx_import_expression
  PRIVATE absl::str_format nlohmann_json::nlohmann_json PkgConfig::re2 PkgConfig::xxhash pugixml::pugixml)
