onnx_import_layer(operations PUBLIC onnx_import_expression PRIVATE PkgConfig::re2)
