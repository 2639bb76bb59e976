"""The objlane command, which the package carries beside the library."""

import os
import signal
import sys

from ._native import library_path


def main() -> None:
    folder = library_path().parent
    # A build and a wheel keep the two together, and an installed tree does not.
    for program in (folder / "objlane", folder.parent / "bin/objlane"):
        if program.is_file():
            # Python ignores these, and the program would inherit that.
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            os.execv(program, ["objlane", *sys.argv[1:]])
    sys.exit(f"objlane: the program is not in {folder}; install the package with pip")


if __name__ == "__main__":
    main()
