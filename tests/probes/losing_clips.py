"""Prints what these shrinks lose of a scanned dataset of videos."""

import json
import sys
from pathlib import Path

from loaderbench.advise.clip_loss import measure
from loaderbench.results.datasets import open_dataset
from loaderbench.schema.jobs import DatasetRef
from loaderbench.schema.serial import from_json, to_json

dataset = open_dataset(from_json(DatasetRef, json.loads(sys.argv[1])))
print(json.dumps(measure(dataset, sys.argv[2:], Path()), default=to_json))
