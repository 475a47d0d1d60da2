# The newest torchvision that conda-forge has, with its torch.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy
  - pillow
