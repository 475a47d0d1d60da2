"""tf.data: shards of TFRecords, decoded and augmented by TensorFlow's operators, and handed to PyTorch."""

from loaderkit.libraries.tfdata.pipeline import read as read
from loaderkit.libraries.tfdata.store import write as write

ABOUT = {
    "packages": ["tensorflow-cpu|tensorflow"],
    "api": "tf.data.TFRecordDataset",
    "workers": "threads",
    "notes": ["shuffles shards, then through a buffer"],
    "unsupported": {"s3": "TensorFlow has no file system for S3, which it moved to the separate package tensorflow-io"},
    "tuned": (
        "decodes only the crop, and large JPEGs at the scale that it needs; enlarges with a faster operator; "
        "keeps images as uint8 until they are batched; hands batches to PyTorch without a copy; "
        "has a fixed parallelism, with no autotuning; runs torchvision's other steps in faster forms"
    ),
    "resume": "Dataset.skip on the shuffled records, before they are decoded",
    "resumes_with_other": ["rank", "workers"],
    "seeded": True,
    "seed_limits": [
        {
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "tf.data runs the steps on threads of the training process",
        }
    ],
    "race_order": 110,
}
