"""Audited benchmarks of PyTorch data loaders."""

import sys

from loaderbench.locations import KIT
from loaderbench.locations import SNAKEFILE as _SNAKEFILE

SNAKEFILE = str(_SNAKEFILE)  # for Snakemake's `module`

# loaderbench measures and exports the loaderkit that it comes with, whichever other one may be installed.
if str(KIT.parent) not in sys.path:
    sys.path.insert(0, str(KIT.parent))
