channels:
  - conda-forge
dependencies:
  - python=3.11
  - minio-server=2025.01.20.14.49.07
  - botocore=1.43.90
  - psutil=7.2.2
