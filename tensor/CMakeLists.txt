onnx_import_layer(tensor PUBLIC onnx_import_base absl::function_ref PRIVATE PkgConfig::lz4 PkgConfig::re2 PkgConfig::xxhash)
