"""Makes the package and the command run the IR verifier after every pass."""

import os

os.environ["ONNX_IMPORT_VERIFY_IR"] = "1"
