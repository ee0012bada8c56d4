"""The main job. `python train.py OVERRIDES` is `tercet train OVERRIDES`."""

import sys

from tercet.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
