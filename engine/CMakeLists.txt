onnx_import_layer(engine PUBLIC onnx_import_expression PRIVATE hwy::hwy PkgConfig::xxhash Threads::Threads)
