# The oldest of everything that loaderkit says it runs on.
channels:
  - conda-forge
dependencies:
  - python=3.10
  - pytorch=2.4.1=cpu_mkl*
  - torchvision=0.19.1=cpu*
  - numpy=1.26
  - pillow=10.4
  - pip
