import sys

sys.path.insert(0, str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parent / "scripts"))

from loaderbench.advice.planning import Rounds, add_race
from loaderbench.planning.pipeline import Pipeline
from loaderbench.report.captions import CAPTIONS

pipeline = Pipeline(workflow, config, add_race)
race = Rounds(pipeline.plan)


wildcard_constraints:
    job=r"[\w.-]+",
