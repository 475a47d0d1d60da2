import sys

sys.path.insert(0, str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parent / "scripts"))

from loaderbench.advise.planning import Rounds, add_race
from loaderbench.workflow.pipeline import Pipeline
from loaderbench.study.places import DIGEST, WORD
from loaderbench.report.captions import CAPTIONS

pipeline = Pipeline(workflow, config, add_race)
race = Rounds(pipeline.plan)

OTHER_TABLES = [f"{name}.csv" for name in ("ceilings", "claims", "conversions", "datasets", "resume", "support")]
OTHER_TABLES += ["ranking.txt", "tables.json", "verdict.json"]
DATA, STUDY = pipeline.plan.data_dir, pipeline.plan.folder
RECORDS, LOGS = f"{pipeline.plan.results_dir}/records", f"{pipeline.plan.results_dir}/logs"


# Outputs are marked `update`, so Snakemake leaves the last one in place until its job has a whole new one.
# A {digest} covers all that decides a file's content.
wildcard_constraints:
    bucket=WORD,
    code=WORD,
    dataset=WORD,
    digest=DIGEST,
    format=WORD,
    loader=WORD,
    model=WORD,
    repeat=r"\d+",
    round=r"\d+",
    setting=WORD,
    shrink=WORD,
    transform=WORD,
