"""What takes the batches in a timed run: nothing, an emulated accelerator or a real model.

Each module has `build(settings, dataset, device, ranks)`, which returns the function that takes a step on one batch.
"""
