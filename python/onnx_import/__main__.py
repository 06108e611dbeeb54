"""Runs the `onnx-import` executable that is bundled with the package."""

import os
import sys


def main() -> None:
    program = os.path.join(os.path.dirname(__file__), "onnx-import")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
