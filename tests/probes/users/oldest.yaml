channels:
  - conda-forge
dependencies:
  - python=3.9
  - pytorch=2.4.1=cpu_mkl*
  - torchvision=0.19.1=cpu*
  - numpy
  - pillow
