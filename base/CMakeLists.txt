onnx_import_layer(base PUBLIC absl::inlined_vector absl::strings PRIVATE PkgConfig::re2 nlohmann_json::nlohmann_json)
