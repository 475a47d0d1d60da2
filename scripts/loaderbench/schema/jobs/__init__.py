"""A type of job for each stage of the pipeline, and how jobs are stored as JSON."""

from loaderbench.schema.jobs.base import AS_IS, DatasetRef, Job, Limits, Sizes
from loaderbench.schema.jobs.measuring import (
    AuditJob,
    CeilingJob,
    CellJob,
    MachineJob,
    MeasureJob,
    ModelJob,
    Remote,
    ResumeJob,
)
from loaderbench.schema.jobs.preparing import (
    BucketJob,
    ConvertJob,
    DatasetJob,
    DownloadJob,
    LossJob,
    ServerJob,
    ShrinkJob,
    TransformJob,
    UploadJob,
    WeightsJob,
)
from loaderbench.schema.jobs.reporting import AggregateJob, PageJob, PlotJob, ReportJob, TraceJob
from loaderbench.schema.serial import Json, from_json, to_json

__all__ = [
    "AS_IS",
    "JOB_TYPES",
    "AggregateJob",
    "AuditJob",
    "BucketJob",
    "CeilingJob",
    "CellJob",
    "ConvertJob",
    "DatasetJob",
    "DatasetRef",
    "DownloadJob",
    "Job",
    "Limits",
    "LossJob",
    "MachineJob",
    "MeasureJob",
    "ModelJob",
    "PageJob",
    "PlotJob",
    "Remote",
    "ReportJob",
    "ResumeJob",
    "ServerJob",
    "ShrinkJob",
    "Sizes",
    "TraceJob",
    "TransformJob",
    "UploadJob",
    "WeightsJob",
    "job_from_json",
    "job_to_json",
]


def _subclasses(parent: type[Job]) -> list[type[Job]]:
    """Returns the types that derive from this one, directly or not."""
    descendants = []
    for child in parent.__subclasses__():
        descendants += [child, *_subclasses(child)]
    return descendants


JOB_TYPES = {kind.stage: kind for kind in _subclasses(Job) if hasattr(kind, "stage")}


def job_to_json(job: Job) -> Json:
    return {"stage": job.stage, **to_json(job)}


def job_from_json(content: Json) -> Job:
    return from_json(JOB_TYPES[content["stage"]], content)
