"""Makes a small local folder that stands for a stored model, and prints its path.

vllm serve "$(python -m objlane.vllm s3://bucket/model)" --load-format objlane
"""

import argparse
import sys

from ._folder import prepare


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m objlane.vllm",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("url", help="the model's folder, such as s3://bucket/model")
    parser.add_argument("folder", nargs="?", help="default: one in ~/.cache/objlane-vllm")
    arguments = parser.parse_args()
    try:
        print(prepare(arguments.url, arguments.folder))
    except (OSError, ValueError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
