channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2.4.6
  - pillow=12.3.0
  - psutil=7.2.2
  - pip
  - pip:
      - squirrel-core==0.20.2
      - s3fs==2026.9.0
      - aiobotocore==3.11.0
      - botocore==1.44.23 # the newest that aiobotocore takes
