"""NVIDIA DALI over loose files: one graph, which decodes on the GPU if there is one."""

from loaderkit.feeding.batching import Read
from loaderkit.feeding.request import Feed, Request
from loaderkit.libraries.dali import images, video

ABOUT = {
    "packages": ["nvidia-dali-cuda120|nvidia-dali-cuda130"],
    "api": "nvidia.dali.plugin.pytorch.DALIGenericIterator",
    "format": "files",
    "workers": "threads",
    "tuned": (
        "on the CPU, decodes only the random crop; erases before normalising; queues more batches; "
        "runs torchvision's other steps in faster forms"
    ),
    "tuned_options": {"prefetch": 3},
    "resume": "enable_checkpointing, and the iterator's checkpoints",
    "seeded": True,
    "seed_limits": [
        {
            "only_own_steps": True,
            "breaks": ["pixels", "generators"],
            "reason": "DALI runs the steps on threads of the training process",
        },
        {"breaks": ["later"], "reason": "DALI's random numbers run on from one epoch into the next"},
    ],
    "decodes_itself": True,
    "race_order": 30,
    "media": {
        "video": {
            "tuned": "queues more batches",
            "resume": "",
            "seed_limits": [],
            "unsupported": {
                "cpu": "DALI decodes H.264 and most other video only on a GPU",
                "raw": "DALI has no decoder for raw video",
                "mjpeg": "DALI can't decode MJPEG on a GPU, and a `jpeg` copy of a video is that",
            },
        }
    },
}

# Each medium has other operators, from the reader on.
READERS: dict[str, Read] = {"image": images.read, "video": video.read}


def read(request: Request) -> Feed:
    return READERS[request.dataset.medium](request)
