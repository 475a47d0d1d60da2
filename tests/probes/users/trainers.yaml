channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.10.0=cpu_mkl*
  - torchvision=0.25.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - pip
  - pip:
      - torch==2.10.*
      - lightning==2.6.6
      - transformers==5.27.1
      - accelerate==1.16.0
