channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - botocore=1.43.90
  - pip
  - pip:
      - tensorflow-cpu==2.22.1
