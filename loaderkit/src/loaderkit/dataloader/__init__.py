"""`loaderkit.DataLoader`: torch's DataLoader, with faster work inside it.

torch's own iterators and worker processes still decide the order, the seeds, and how errors arrive. loader.py is the
class. fetching.py makes a batch, in a worker or in the training process, and known_datasets.py reads the Datasets that
need not be called. workers.py sets a worker up, and blocks.py and parcels.py get its batches to the training process.
"""
