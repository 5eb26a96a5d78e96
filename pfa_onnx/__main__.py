import sys

from pfa_onnx.cli import main

if __name__ == "__main__":
    sys.exit(main())
