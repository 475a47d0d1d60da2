import sys

sys.path.insert(0, str(Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parent / "scripts"))

from loaderbench.report.captions import CAPTIONS
from loaderbench.study.places import DIGEST, WORD
from loaderbench.workflow.pipeline import Pipeline

pipeline = Pipeline(workflow, config)

DATA = pipeline.plan.data_dir
STUDY = pipeline.plan.folder
RECORDS = f"{pipeline.plan.results_dir}/records"
LOGS = f"{pipeline.plan.results_dir}/logs"

# The files that the rules read and write. A {digest} covers all that decides a file's content, so a change gives a
# new path, which Snakemake finds missing. An input's digest differs from its reader's, so `pipeline.needed` looks it
# up in the study's plan. Each of these folders also holds the record.json of the job that made it.
DOWNLOAD = f"{DATA}/downloads/{{dataset}}-{{digest}}"
DATASET = f"{DATA}/datasets/{{dataset}}-{{digest}}"
SHRUNK_DATASET = f"{DATA}/shrunk/{{dataset}}/{{shrink}}-{{digest}}"
SHRINKING_LOSS = f"{DATA}/losses/{{dataset}}-{{digest}}"
STORE = f"{DATA}/stores/{{dataset}}/{{format}}-{{digest}}"
SERVER = f"{DATA}/servers/minio-{{digest}}"
BUCKET_CHECK = f"{DATA}/check_buckets/{{bucket}}-{{digest}}"
UPLOAD = f"{DATA}/uploads/{{dataset}}/{{format}}-{{digest}}"

WEIGHTS = f"{RECORDS}/weights/{{code}}-{{digest}}.json"
TRANSFORM_CHECK = f"{RECORDS}/transforms/{{dataset}}/{{transform}}-{{digest}}.json"
MODEL_CHECK = f"{RECORDS}/models/{{dataset}}/{{model}}-{{digest}}.json"
AUDIT = f"{RECORDS}/audits/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.json"
RESUME_AUDIT = f"{RECORDS}/resumes/{{dataset}}/{{loader}}/{{setting}}-{{digest}}.json"
RUN = f"{RECORDS}/runs/{{dataset}}/{{loader}}/{{setting}}-{{digest}}/r{{repeat}}.json"
CEILING = f"{RECORDS}/ceilings/{{dataset}}/{{transform}}-{{digest}}/r{{repeat}}.json"
# A {setting} starts with the cell's recipe, unless the cell has loading nodes.
WITH_LOADING_NODES = r"\d+-loading-node[\w.-]*"

OTHER_TABLES = [f"{name}.csv" for name in ("ceilings", "claims", "conversions", "datasets", "resume", "support")]
OTHER_TABLES += ["ranking.txt", "tables.json", "verdict.json"]


# Outputs are marked `update`, so Snakemake leaves the last one in place until its job has a whole new one.
wildcard_constraints:
    bucket=WORD,
    code=WORD,
    dataset=WORD,
    digest=DIGEST,
    format=WORD,
    loader=WORD,
    model=WORD,
    repeat=r"\d+",
    setting=r"[a-z][\w.-]*",
    shrink=WORD,
    transform=WORD,
