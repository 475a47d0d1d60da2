channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=1.26.4
  - pillow=12.3.0
  - psutil=7.2.2
  - pip
  - pip:
      - hub==2.8.5
      - boto3==1.45.11
      - botocore==1.45.11
