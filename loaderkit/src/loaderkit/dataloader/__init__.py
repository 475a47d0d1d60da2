"""`loaderkit.DataLoader`: torch's DataLoader, with faster work inside it.

torch's own iterators and worker processes still decide the order, the seeds, and how errors arrive.

| subject | modules |
|---|---|
| the class and its epochs | loader.py, iterators.py, explaining.py |
| making a batch, in a worker or in the training process | fetching.py, known_datasets.py, image_*.py |
| starting workers, and keeping them for the next epoch | workers.py, kept_workers.py |
| getting a batch from a worker | blocks.py and parcels.py in the worker, receiving.py in the training process |
| `cache` and `cached` | cache*.py |
| `device` | to_device.py |
"""
