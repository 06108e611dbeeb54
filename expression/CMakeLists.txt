onnx_import_layer(expression PUBLIC onnx_import_tensor absl::flat_hash_map absl::flat_hash_set PRIVATE PkgConfig::re2)
