"""The command line that the judges share."""

import argparse
from pathlib import Path


def seeds_and_folder(description, clusters, folder):
    """Returns the seeds to judge, and the folder that keeps the judged cases. The arguments give the defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--clusters", type=int, default=clusters)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, default=Path(folder), help="judged cases are kept here")
    options = parser.parse_args()
    return range(options.first_seed, options.first_seed + options.clusters), options.folder.absolute()
