channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.10.0=cpu_mkl*
  - torchvision=0.25.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - botocore=1.43.90
  - numba=0.68.0
  - libopencv=4.13.0=headless*
  - py-opencv=4.13.0
  - libjpeg-turbo=3
  - pkg-config
  - cxx-compiler
  - pip
  - pip:
      - ffcv==1.0.2
