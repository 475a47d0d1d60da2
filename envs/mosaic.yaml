channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - torchvision=0.28.0=cpu*
  - numpy=2.1.3
  - pillow=12.3.0
  - psutil=7.2.2
  - botocore=1.43.90
  - pip
  - pip:
      - mosaicml-streaming==0.13.0
      - boto3==1.43.90
