"""Ray Data: tasks on a Ray cluster read and transform loose files, and stream blocks of samples to the rank.

Ray is imported only by `read`, so that launching.py can start a node from a process that has no use for it.
"""

from loaderkit.feeding.request import Feed, Request

ABOUT = {
    "packages": ["ray", "pyarrow", "pandas", "fsspec", "pydantic"],
    "s3_packages": ["s3torchconnector"],
    "api": "ray.data.read_images, map and iter_torch_batches",
    "tuned_api": "ray.data.Dataset.map_batches and iter_torch_batches",
    "format": "files",
    "reads": ["files"],
    "tuned": (
        "runs torchvision's steps in faster forms; keeps images as uint8 until they are batched; "
        "gives each task whole batches; queues each worker's next tasks; from S3, fetches a batch's files at once"
    ),
    "seeded": True,
    "raced_if_named": True,  # on one machine it can only tie with a DataLoader, and it is slow to start
    "loading_nodes": "nodes.py",
}


def read(request: Request) -> Feed:
    from loaderkit.libraries.ray import default, tuned

    return tuned.read(request) if request.tuned else default.read(request)
